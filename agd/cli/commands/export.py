"""`agd export`: write a model as C or as ONNX."""

from agd.cli.options import CommandOptions
from agd.cli.output import check_output, notice
from agd.model.export.formats import format_of
from agd.model.model import load


def run(options: CommandOptions) -> int:
    assert options.model is not None
    assert options.output is not None
    check_output(options.output, options.model)
    load(options.model).export(options.output)
    notice(f"Wrote the model as {format_of(options.output)} to {options.output}")
    return 0
