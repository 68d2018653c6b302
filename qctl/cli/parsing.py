"""What qctl adds to Typer's parsing: global options, checks for repeats, and option groups."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

from typer.core import TyperCommand, TyperGroup

from qctl.cli import global_options, output
from qctl.errors import InvalidInput

# Marks an option that may be given only once: `Annotated[str, typer.Option(...), ONCE]`.
# Use it for options that choose what a command works on, where dropping a value could affect the
# wrong messages. Any other option is a setting, and its last value overrides the earlier values.
ONCE = object()


class CommandGroup(TyperGroup):
    """A command with subcommands. The global options are accepted before the subcommand too."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.params = [*self.params, *global_options.OPTIONS]


class Command(TyperCommand):
    """A command that accepts the global options, and reports an option that is given twice."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._own_params: list[Any] = self.params
        self.params = [*self.params, *global_options.OPTIONS]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """List the arguments as declared. Typer would write {QUEUE}, like a Redis hash tag."""
        arguments = [param for param in self.params if param.param_type_name == "argument"]
        return ["[OPTIONS]", *(argument.metavar for argument in arguments if argument.metavar)]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._check_repeated_options(ctx, args)
        return super().parse_args(ctx, args)

    def _check_repeated_options(self, context: Any, words: list[str]) -> None:
        """Refuse or point out a repeated option. Typer would silently keep the last value."""
        _values, _leftover_words, params_as_typed = self.make_parser(context).parse_args([*words])
        times_given = Counter(params_as_typed)
        for param in self._own_params:
            if times_given[param] <= 1 or param.multiple or param.is_flag:
                continue
            flag = param.opts[0]
            if self.is_once_only(param.name):
                raise InvalidInput(f"{flag} is given more than once, but takes only one value")
            output.note(f"{flag} is given more than once; the last counts")

    def is_once_only(self, parameter_name: str) -> bool:
        """Whether the command's function marks this parameter with `ONCE`."""
        assert self.callback is not None
        annotation = inspect.signature(self.callback).parameters[parameter_name].annotation
        return ONCE in get_args(annotation)


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command receive several options as one object.

    An option group is a `NamedTuple` whose fields are declared like Typer parameters, each with a
    default. Typer sees the group's fields in place of the parameter that has the group as its type.
    The command's parameters must be keyword-only.
    """
    groups: dict[str, Any] = {}
    expanded: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, tuple):
            groups[parameter.name] = parameter.annotation
            expanded += _fields_as_parameters(parameter.annotation)
        else:
            expanded.append(parameter)

    @functools.wraps(command)
    def call_with_groups(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*(values.pop(field) for field in group._fields))
        command(**values)

    call_with_groups.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {each.name: each.annotation for each in expanded}
    return call_with_groups


def _fields_as_parameters(group: Any) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=group._field_defaults[name],
            annotation=annotation,
        )
        for name, annotation in get_type_hints(group, include_extras=True).items()
    ]
