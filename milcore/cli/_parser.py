"""Extensions of Typer: groups of options, and an error for a repeated option."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from typer.core import TyperCommand


class StrictCommand(TyperCommand):
    """A command that rejects a repeated single-value option, of which Typer would use the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parsed_options = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(parsed_options).items():
            # Repeating a flag is harmless, unless it has a negative form.
            is_simple_flag = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or is_simple_flag):
                flags = "/".join(option.opts + option.secondary_opts)
                ctx.fail(f"{flags} is given more than once.")
        return super().parse_args(ctx, args)


def expand_argument_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command so that each field of a dataclass parameter becomes one option.

    Typer sees the flattened signature, and `command` receives the dataclass instances.
    """
    group_classes: dict[str, Any] = {}
    flat_parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(parameter.annotation):
            group_classes[parameter.name] = parameter.annotation
            flat_parameters += inspect.signature(group_classes[parameter.name]).parameters.values()
        else:
            flat_parameters.append(parameter)

    @functools.wraps(command)
    def run_command(**values: object) -> None:
        for name, group_class in group_classes.items():
            field_names = inspect.signature(group_class).parameters
            values[name] = group_class(**{field: values.pop(field) for field in field_names})
        command(**values)

    run_command.__annotations__ = {item.name: item.annotation for item in flat_parameters}
    keyword_parameters = [item.replace(kind=item.KEYWORD_ONLY) for item in flat_parameters]
    vars(run_command)["__signature__"] = inspect.Signature(keyword_parameters)
    return run_command
