"""Sphinx's settings for `make docs`."""

project = html_title = "Lanework"
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "docs.site.docstrings",
]

# The pages are written for the repository, so headings get the anchors that they have there.
myst_heading_anchors = 4
smartquotes = False
highlight_language = "python"

default_role = "py:obj"
add_module_names = False
# The extension writes the signatures, types included. This keeps autodoc from listing overloads instead.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_numpy_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
python_maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"

html_theme = "furo"
templates_path = ["templates"]
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
copybutton_exclude = ".linenos, .gp, .go"
