"""Files that a URL names, such as s3://bucket/key, through fsspec. Its libraries find the credentials themselves."""

import errno
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import responses
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from chaml_core.runtime.errors import ChamlError, UnreadableError

_URL = re.compile(r"([a-z][a-z0-9+.-]+(::[a-z0-9]+)*)://", re.IGNORECASE)
_COLLAPSED_URL = re.compile(r"[a-z][a-z0-9]+:(?=/)")  # what pathlib leaves of one
_PASSWORD = re.compile(r"://[^/@:]*:(?!\d+/)[^@]*@")
# Before the @ of these stands a container or a user's name. Anywhere else it may be a token.
_TOKEN_AS_USER = re.compile(r"(?<!\w)(?!(abfss?|wasbs?|az|s?ftp|ssh|smb|hdfs):)\w+://[^/]*@", re.IGNORECASE)
_SECRET_NAMES = "auth|bearer|code|cookie|credential|hmac|jwt|key|pass|pwd|sas|secret|session|sid|sig|ticket|token"
# A parameter of a query that is named as a secret is, or whose value is long enough to be one.
_SECRET_PARAMETER = re.compile(
    rf"[?#](.*[&;])?([\w.-]*({_SECRET_NAMES})[\w.-]*=|(?!versionId=)([\w.-]+=)?[\w%+.~-]{{24}})", re.IGNORECASE
)


@dataclass(frozen=True)
class Url:
    """Every failure of the store is a `ChamlError` that names the URL."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self.text}/{name}".rstrip("/"))

    @property
    def parts(self) -> tuple[str, ...]:
        return PurePosixPath(self.text.partition("://")[2]).parts

    @property
    def name(self) -> str:
        return "".join(self.parts[-1:])

    @property
    def parent(self) -> "Url":
        """A bucket is its own."""
        return Url(self.text.rpartition("/")[0]) if self.parts[1:] else self

    def resolve(self) -> "Url":
        return self

    def is_file(self) -> bool:
        return self._facts().get("type") == "file"

    def is_dir(self) -> bool:
        return self._facts().get("type") == "directory"

    def exists(self) -> bool:
        return bool(self._facts())

    def stamp(self) -> str:
        """Changes when the file does, and takes no download. Empty if the store keeps no such mark."""
        facts = {key.casefold(): value for key, value in self._facts().items()}
        mark = next((facts[key] for key in ("etag", "md5hash", "mtime", "lastmodified") if facts.get(key)), None)
        return f"{mark} {facts['size']}" if mark else ""

    def files_below(self) -> list[str]:
        """Their names from here."""
        with self._reached("listed") as (store, path):
            root = path.rstrip("/") + "/"
            found = store.find(root)
        return sorted(name.removeprefix(root) for name in found if name.startswith(root) and not name.endswith("/"))

    def matches(self) -> list["Url"]:
        """As a glob."""
        with self._reached("listed") as (store, path):
            fixed = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
            found = store.glob(path)
        root = Url(re.split(r"[*?\[]", self.text)[0].rpartition("/")[0])
        return [root / name.removeprefix(fixed).strip("/") for name in sorted(found)]

    def download(self, target: Path) -> Path:
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._reached("read") as (store, path):
            # s3fs resumes a cut download only when it fetches the file in one piece.
            store.get_file(path, str(target), **({"max_concurrency": 1} if "s3" in store.protocol else {}))
        return target

    def upload(self, source: Path) -> None:
        """An object store shows the whole file or none of it."""
        with self._reached("written") as (store, path):
            if not store.async_impl:  # those are the object stores, where this would create a missing bucket
                store.makedirs(path.rpartition("/")[0], exist_ok=True)
            store.put_file(str(source), path)

    def unlink(self) -> None:
        with self._reached("deleted") as (store, path):
            store.rm_file(path)

    def _facts(self) -> dict[str, Any]:
        with self._reached("read") as (store, path):
            try:
                return store.info(path)
            except FileNotFoundError as error:
                if _lacks_bucket(error):
                    raise
                # Over HTTP fsspec calls every failure a missing file, and keeps the real one as the cause.
                if "http" in store.protocol and error.__cause__ and getattr(error.__cause__, "status", 0) != 404:
                    raise error.__cause__ from None
                return {}

    @contextmanager
    def _reached(self, verb: str) -> Iterator[tuple[Any, str]]:
        import fsspec

        scheme = self.text.partition(":")[0]
        if scheme not in fsspec.available_protocols():
            raise ChamlError(f"{self}: {scheme}:// is no known kind of storage. Try s3://, gs:// or abfs://.")
        try:
            store, path = fsspec.url_to_fs(self.text)
            store.invalidate_cache()  # a server lives longer than any listing stays true
            yield store, path
        except ImportError as error:
            remedy = "In chaml's folder: pip install '.[s3]'" if scheme in ("s3", "s3a") else f"{error}."
            raise ChamlError(f"{self} needs a library that is not installed. {remedy}") from None
        except Exception as error:  # each store's library has its own
            raise UnreadableError(f"{self} cannot be {verb}: {_cause(error)}") from None


def _lacks_bucket(error: Exception) -> bool:
    return bool(re.search("bucket does not exist|NoSuchBucket", str(error)))


def _cause(error: Exception) -> str:
    """In chaml's own words, since a library's may quote a key."""
    kind = type(error).__name__
    if isinstance(error, FileNotFoundError):
        return "no such bucket." if _lacks_bucket(error) else "no such file."
    if status := getattr(error, "status", None):
        return f"the server answered with status {status} ({responses.get(status, 'unknown')})."
    if isinstance(error, PermissionError):
        return "access is denied. Check the key and its secret, and what they may do there."
    if re.search("Credentials|Profile|Token", kind):
        return "no usable credentials were found, as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    if isinstance(error, ConnectionError | TimeoutError) or re.search(
        "Connect|Timeout|Payload|HTTPClient|Stream", kind
    ):
        return "the connection failed or was lost."
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return f"the temporary folder {tempfile.gettempdir()} is full."
    return f"the store or its library refused ({kind})."


Location: TypeAlias = Path | Url


def is_url(given: str) -> bool:
    return _URL.match(given) is not None


def without_secrets(text: str) -> str:
    """Return a URI, or a message that quotes some, without their user names, passwords and queries."""
    text = re.sub(r"://([^/\s:]*:(?!\d+/)\S*|[^/\s]*)@", "://", text)
    return re.sub(r"\?[\w.%-]+(=[^\s'\"]*)?", "", text)


def refuse_credentials(given: str) -> None:
    """A URL is shown in logs and kept with runs, so the message leaves it out."""
    if is_url(given) and any(secret.search(given) for secret in (_PASSWORD, _TOKEN_AS_USER, _SECRET_PARAMETER)):
        raise ChamlError(
            f"A {given.partition(':')[0]}:// URL holds a password, a token or a signature, which would be kept with "
            "the run. Give credentials through the environment, as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def location(given: str | Location) -> Location:
    """What a user's text names."""
    text = str(given)
    if found := _URL.match(text):
        refuse_credentials(text)
        scheme, rest = found[1].lower(), text[found.end() :]
        return Path(rest) if scheme == "file" else Url(f"{scheme}://{rest.rstrip('/')}")
    if (collapsed := _COLLAPSED_URL.match(text)) and (collapsed[0] == "s3:" or not Path(collapsed[0]).is_dir()):
        raise ChamlError(f"A URL starts with {collapsed[0]}//, and not with one slash. In Python, give it as text.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on a name such as ~x.csv


def absolute_location(given: str | Location) -> Location:
    found = location(given)
    return found.absolute() if isinstance(found, Path) else found


def local_path(given: str | Path, what: str) -> Path:
    if isinstance(found := location(given), Url):
        raise ChamlError(f"{what} must be on this machine's disks, and {found} is a URL.")
    return found
