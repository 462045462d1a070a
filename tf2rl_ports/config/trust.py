"""A run folder is data: the code that it names is imported or called only if the user vouches for it."""

import re
import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from tf2rl_ports.config.parts import leaves
from tf2rl_ports.config.statements import Binding, Import, Macro, Reference, Statement, gin_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.user_code import import_module

_NEVER_CODE = ("init_from", "init_checkpoint", "scene_dir", "server_ip")
_OUR_ENVIRONMENT = re.compile(r"tf2rl_ports\.(envs|ports\.\w+):[\w/]+-v\d+")


@dataclass(frozen=True)
class Trust:
    granted: bool = False
    """Whether the command has `--trust`."""
    named: frozenset[str] = frozenset()
    """The code that the command names itself, each as `module`, `module:Name`, `@reference` or `%constant`."""

    def extended_to(self, statements: Sequence[Statement], built_in: Container[str] | None = None) -> "Trust":
        """This trust, with the code that the statements name. Refuses foreign ones that nothing vouches for.

        Until the port's `built_in` parts are known, references are left for later.
        """
        macros = {f"%{each.owner}" for each in statements if isinstance(each, Binding) and not each.parameter}
        named = ((name, each) for each in statements for name in _code_in(each, built_in))
        code = [(name, each) for name, each in named if name not in macros]
        own = self.named | {name for name, each in code if not each.foreign}
        matches = (re.match(r"(?!__main__\b)([\w.]+)(:[\w.<]|$)", name) for name in own)
        modules = {found[1] for found in matches if found}
        refused = {
            name: each.place
            for name, each in code
            if not (self.granted or name in own or any(_is_of(module, name) for module in modules))
        }
        if refused:
            lines = "".join(f"\n  {name}  ({place})" for name, place in refused.items())
            raise BadInput(
                f"This run is not signed as yours, and opening it would import or call:{lines}\n"
                "If you trust whoever made it, add --trust, or trust=True in Python."
            )
        return Trust(self.granted, own | {name for name, _ in code})


NO_TRUST = Trust()


def _code_in(statement: Statement, built_in: Container[str] | None) -> Iterator[str]:
    if isinstance(statement, Import):
        yield statement.module
        return
    is_data = statement.parameter in _NEVER_CODE
    for item in leaves(statement.value):
        if isinstance(item, Macro):
            yield gin_text(item)
        elif isinstance(item, Reference):
            if built_in is not None and (name := item.name.rpartition("/")[2]) not in built_in:
                yield f"@{name}"
        elif ":" in str(item) and not (is_data or _OUR_ENVIRONMENT.fullmatch(str(item))):
            yield str(item)


def _is_of(module: str, name: str) -> bool:
    """Whether a name means this module or what it defines, and not something that it only imports."""
    prefix = re.escape(module)
    found = re.fullmatch(rf"{prefix}(:\.?(?P<object>[\w/-]+))?|@({prefix}\.)?(?P<part>\w+)", name)
    if not found or name == module:
        return bool(found)
    import_module(module)
    thing = getattr(sys.modules[module], found["object"] or found["part"], None)
    # An environment's id is no attribute of the module that registers it.
    return bool(found["object"]) if thing is None else getattr(thing, "__module__", None) == module
