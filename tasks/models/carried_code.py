"""The code that a logged model carries, and the requirements that an index must supply for it."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import Distribution, PackageNotFoundError, distribution, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

# chaml is not on PyPI, and its name there could be a stranger's.
OWN_NAME, OWN_MODULES = "chaml", ("chaml_core", "chaml.sql")
SERVING_LIBRARIES = (
    *("cachetools", "chardet", "duckdb", "filelock", "mlflow", "numba", "numpy", "optree", "pandas", "pyarrow"),
    *("pydantic", "pydantic-core", "pyproj", "pyyaml", "rich", "safetensors", "scipy", "threadpoolctl"),
    *("torch", "typing-extensions", "tzdata", "tzfpy"),
)


@dataclass
class _Needs:
    carried: dict[str, Distribution] = field(default_factory=dict)
    named: dict[str, set[str]] = field(default_factory=dict)  # with the extras of each

    def carry(self, package: Distribution, extras: Iterable[str] = ()) -> None:
        self.carried[canonicalize_name(package.name)] = package
        for requirement in _requirements_of(package, extras):
            name = canonicalize_name(requirement.name)
            if name == OWN_NAME or name in self.carried or not _is_installed(name):
                continue
            if name in SERVING_LIBRARIES or _index_can_supply(distribution(name)):
                self.named.setdefault(name, set()).update(requirement.extras)
            else:
                self.carry(distribution(name), requirement.extras)


def carry_code(folder: Path, plugin: str | None) -> list[str]:
    """Fill `folder`, an entry for `sys.path`, with chaml and the package `plugin`. Returns their requirements."""
    needs = _Needs(named={name: set() for name in SERVING_LIBRARIES})
    if plugin:
        needs.carry(distribution(plugin))
    for module in OWN_MODULES:
        _copy_module(module, folder)
    for package in needs.carried.values():
        for module in _modules_of(package):
            _copy_module(module, folder)
        _write_metadata(package, folder)
    return [_pinned(name, extras) for name, extras in sorted(needs.named.items())]


def _requirements_of(package: Distribution, extras: Iterable[str] = ()) -> Iterator[Requirement]:
    for requirement in map(Requirement, package.requires or []):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield requirement


def _is_installed(name: str) -> bool:
    try:
        distribution(name)
    except PackageNotFoundError:
        return False
    return True


def _index_can_supply(package: Distribution) -> bool:
    """Not if it came from a folder or a URL, nor if installing it would ask the index for chaml."""
    from_conda = (package.read_text("INSTALLER") or "").strip() == "conda"  # which records its build folder as a URL
    if package.read_text("direct_url.json") and not from_conda:
        return False
    return all(canonicalize_name(requirement.name) != OWN_NAME for requirement in _requirements_of(package))


def _pinned(name: str, extras: set[str]) -> str:
    wanted = f"{name}[{','.join(sorted(extras))}]" if extras else name
    # No public index has a version with a local tag, such as PyTorch's +cpu.
    return f"{wanted}=={Version(version(name)).public}" if _is_installed(name) else wanted


def _modules_of(package: Distribution) -> set[str]:
    """An editable install may list none of its files, so its entry points and its name count too."""
    listed = {module for module, owners in packages_distributions().items() if package.name in owners}
    pointed_at = {point.module.partition(".")[0] for point in package.entry_points}
    modules = listed | pointed_at | {canonicalize_name(package.name).replace("-", "_")}
    return {module for module in modules if module.isidentifier() and not module.startswith("__")}


def _copy_module(name: str, folder: Path) -> None:
    """From where Python imports it, which holds for an editable install as for a wheel."""
    spec = find_spec(name)
    if spec is None:
        return
    if spec.submodule_search_locations is None:
        shutil.copy(str(spec.origin), folder)
        return
    unwanted = shutil.ignore_patterns("__pycache__", ".*")  # a checkout's hidden files may hold secrets
    for source in filter(Path.is_dir, map(Path, spec.submodule_search_locations)):
        shutil.copytree(source, folder.joinpath(*name.split(".")), ignore=unwanted, dirs_exist_ok=True)


def _write_metadata(package: Distribution, folder: Path) -> None:
    """Just what `importlib.metadata` needs to find the package and its entry points."""
    about = folder / f"{canonicalize_name(package.name).replace('-', '_')}-{package.version}.dist-info"
    about.mkdir()
    metadata = f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n"
    (about / "METADATA").write_text(metadata, encoding="utf-8")
    (about / "entry_points.txt").write_text(package.read_text("entry_points.txt") or "", encoding="utf-8")
