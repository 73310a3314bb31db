"""What is measured. Each program takes a job as one JSON argument and prints each sample as a JSON line."""
