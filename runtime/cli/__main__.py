from lanework.runtime.cli import main

main(prog_name="lanework")
