from pathlib import Path

import pytest

NOTEBOOKS = Path(__file__).resolve().parents[2] / "notebooks"


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_runs_and_draws_its_plots(path):
    # Only `make test-full` installs these.
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": NOTEBOOKS}}).execute()
    plotting = [cell for cell in notebook.cells if "plt.subplots" in cell.source]
    assert plotting
    assert all(any("image/png" in output.get("data", {}) for output in cell.outputs) for cell in plotting)
