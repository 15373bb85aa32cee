"""Other spellings for forms that a toolchain accepts and then gets wrong. A profile names those that it needs."""

from p2o_opt.optimize.engine import Pass

WORKAROUNDS = {item.name: item for item in list(globals().values()) if isinstance(item, Pass)}
