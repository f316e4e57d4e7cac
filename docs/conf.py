"""Sphinx configuration for `make docs`. The source directory is the repository root, so relative links resolve."""

import inspect
import re
from pathlib import Path

project = "slamtune"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".venv*", "docs/templates"]
templates_path = ["templates"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
default_role = "literal"  # docstrings put code in single backticks
myst_heading_anchors = 4
html_show_copyright = False

autoclass_content = "both"
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
autodoc_default_options = {
    "members": True,
    "special-members": "__call__",
    # Inherited members are included, except those of these classes from other libraries.
    "inherited-members": "BaseEstimator, BaseException, Callback, ClassifierMixin, Module, tuple",
}
autosummary_ignore_module_all = False
autosummary_imported_members = True
napoleon_use_ivar = True


def skip_library_method(app, object_type, name, member, skip, options):
    """Skip the methods that scikit-learn adds to a subclass, whose docstrings refer to its own manual."""
    return True if inspect.isfunction(member) and str(member.__module__).startswith("sklearn") else None


def remove_directory_links(app, page_name, source):
    """Replace each Markdown link to a directory with its text: the built site has pages and files only."""
    page_directory = Path(app.srcdir, page_name).parent
    source[0] = re.sub(
        r"\[([^]]+)]\(([\w./-]+)\)",
        lambda link: link[1] if (page_directory / link[2]).is_dir() else link[0],
        source[0],
    )


def setup(app):
    app.connect("autodoc-skip-member", skip_library_method)
    app.connect("source-read", remove_directory_links)
