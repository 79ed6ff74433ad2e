"""New virtual environments, and the settings of the build under test."""

import re
import sys
import sysconfig
from pathlib import Path

from outside import BUILD, run, setting

ECHO = "import sys, pyplex\ndef load(): return lambda: f'{sys.prefix} {pyplex.is_cancelled()}'"


def definitions():
    kind = setting("CMAKE_BUILD_TYPE").upper()
    names = (
        rf"CMAKE_(?:C|CXX)_(?:COMPILER|COMPILER_LAUNCHER|FLAGS|FLAGS_{kind})|CMAKE_BUILD_TYPE"
        "|PYPLEX_WERROR|PYPLEX_PYBIND11_INCLUDE_DIR"
    )
    cache = (BUILD / "CMakeCache.txt").read_text()
    return [f"{name}={value}" for name, value in re.findall(rf"(?m)^({names}):\w+=(.+)", cache)]


class Environment:
    """It sees the tests' own packages, so that pip need not download torch again."""

    def __init__(self, folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.folder, self.python, self.pyplex = folder, folder / "bin/python", folder / "bin/pyplex"
        packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        shared = [path for path in sys.path if path.endswith("site-packages")]
        (packages / "tests.pth").write_text("\n".join(shared))

    def install(self, *arguments, **variables):
        return run(self.python, "-m", "pip", "install", *arguments, **variables)

    def check(self):
        """The installed command runs a model, in this environment."""
        (self.folder / "echo.py").write_text(ECHO)
        assert f"{self.folder} False" in run(self.pyplex, "run", self.folder / "echo.py")
