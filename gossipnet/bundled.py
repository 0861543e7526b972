"""Where the project's scenarios/ folder is. A wheel carries it inside the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
SCENARIOS = (_PACKAGE if (_PACKAGE / "scenarios").is_dir() else _PACKAGE.parent) / "scenarios"
