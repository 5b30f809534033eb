"""The files from which a run can be repeated: its recipe, and a script with every option."""

import inspect
import textwrap
from pathlib import Path

from keras_ovary.data.tables.options import TableOptions
from keras_ovary.files import write_text
from keras_ovary.runs.request import RunRequest

_SCRIPT = '''"""Repeat this run: python repeat.py NEW_DIRECTORY [DATA]"""

import runpy
import sys
from pathlib import Path

import keras_ovary as ko

out, *data = sys.argv[1:]
recipe = Path(__file__).with_name("recipe") / {recipe_file!r}
run = ko.run(
    {recipe},
    data[0] if data else {data},
    out=out,
{arguments}
)
print(run)
'''


def write_repeat_files(request: RunRequest, data: Path | None, directory: Path) -> None:
    """`data` is None for phantoms, and for a table in memory. Nothing is written if Python kept no source."""
    function, options = request.recipe.study, request.options
    try:
        source = request.recipe.source or "import keras_ovary as ko\n\n\n" + textwrap.dedent(
            inspect.getsource(function)
        )
    except (OSError, TypeError):
        return
    recipe_file = f"{request.recipe.name.strip('<>')}.py"
    write_text(directory / "repeat" / "recipe" / recipe_file, source)
    changed = {name: value for name, value in vars(options).items() if value != getattr(TableOptions(), name)}
    changed |= {"image_folder": str(Path(options.image_folder).resolve())} if options.image_folder else {}
    arguments = {
        "profile": request.profile.name,
        "seed": request.seed,
        "settings": request.settings,
        **vars(request.report_options),
        "organ": request.organ,
        "split_by_centre": request.split_by_centre,
        "split_by_date": request.split_by_date,
        "repeats": request.repeats,
    }
    lines = [f"    {name}={value!r}," for name, value in arguments.items()]
    script = _SCRIPT.format(
        recipe_file=recipe_file,
        recipe="recipe" if request.recipe.source else f"runpy.run_path(str(recipe))[{function.__name__!r}]",
        data=repr(data and str(data.resolve())) if data or request.synthetic else 'sys.exit("Give DATA.")',
        arguments="\n".join([*lines, f"    options=ko.TableOptions(**{changed!r}),"]),
    )
    write_text(directory / "repeat" / "repeat.py", script)
