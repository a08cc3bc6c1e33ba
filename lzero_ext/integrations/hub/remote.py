"""Talks to the Hugging Face Hub through its own client, and explains what goes wrong."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from lzero_ext.errors import CheckpointError, ConfigError, HubError, LzeroError


class Repository:
    """`options` are `hf_hub_download`'s: revision, token, cache_dir, local_files_only and force_download."""

    def __init__(self, repo_id: str, **options: Any) -> None:
        self._repo_id, self._options = repo_id, options
        self.was_unreachable = False

    def is_cached(self, name: str) -> bool:
        options = {key: self._options.get(key) for key in ("cache_dir", "revision")}
        with _explained(self._repo_id, options["revision"]):
            return isinstance(huggingface_hub.try_to_load_from_cache(self._repo_id, name, **options), str)

    def find(self, name: str) -> Path | None:
        """The cached copy of a file, brought up to date if the Hub can be reached."""
        with _explained(self._repo_id, self._options.get("revision")):
            try:
                path = Path(huggingface_hub.hf_hub_download(self._repo_id, name, **self._options))
            except (errors.LocalEntryNotFoundError, ValueError) as error:
                if isinstance(error.__cause__, errors.HfHubHTTPError):
                    raise error.__cause__ from None  # the Hub has answered, and the client hides that
                if not isinstance(error, errors.LocalEntryNotFoundError):
                    raise
                self.was_unreachable = self._options["local_files_only"] = True  # the next file need not wait too
                self._options["force_download"] = False
                return None
            except errors.EntryNotFoundError:
                return None
        self._options["revision"] = path.parent.name  # the commit, so that all files come from the same one
        return path


def create(repo_id: str, private: bool | None, token: str | None, revision: str | None) -> str:
    """Makes the repository and the branch unless they exist. Returns the id with its owner."""
    api = huggingface_hub.HfApi(token=token)
    with _explained(repo_id, revision, writing=True):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if private and not api.model_info(repo_id).private:
            raise ConfigError(
                f"{repo_id} exists and is public, so nothing was pushed. Make it private on the Hub first."
            )
        if revision:
            api.create_branch(repo_id, branch=revision, exist_ok=True)
    return repo_id


def fetch(repo_id: str, names: list[str], folder: Path, token: str | None, revision: str | None) -> set[str]:
    """Downloads those of `names` that the repository has. Returns the names of all its files."""
    options: dict[str, Any] = {"token": token, "revision": revision}
    with _explained(repo_id, revision):
        held = set(huggingface_hub.list_repo_files(repo_id, **options))
        for name in held.intersection(names):
            huggingface_hub.hf_hub_download(repo_id, name, local_dir=folder, **options)
    return held


def upload(repo_id: str, folder: Path, token: str | None, revision: str | None, message: str, stale: str | None) -> str:
    """Makes one commit, and returns its URL. The file `stale` is deleted there unless the folder has it."""
    with _explained(repo_id, revision, writing=True):
        options: dict[str, Any] = {"revision": revision, "commit_message": message, "delete_patterns": stale}
        try:
            return huggingface_hub.upload_folder(repo_id=repo_id, folder_path=folder, token=token, **options).commit_url
        except ValueError as error:
            if "README.md" not in str(error):
                raise
            raise HubError(
                f"The Hub refuses the model card. Edit what save_pretrained writes, and upload that. {error}"
            ) from None


@contextlib.contextmanager
def _explained(repo_id: str, revision: str | None, writing: bool = False) -> Iterator[None]:
    try:
        yield
    except LzeroError:
        raise
    except errors.HFValidationError as error:
        raise ConfigError(f"{repo_id!r} is no repository id, which looks like owner/name. {error}") from None
    except errors.RevisionNotFoundError:
        raise CheckpointError(f"The repository {repo_id} has no revision {revision!r}. Check its name.") from None
    except errors.HfHubHTTPError as error:
        status = getattr(error.response, "status_code", None)
        if writing and status in (401, 403):
            raise HubError(f"You may not write to {repo_id}. Run `hf auth login` with a write token.") from None
        if isinstance(error, errors.GatedRepoError):
            raise HubError(f"{repo_id} is gated. Accept its terms on the Hub, and run `hf auth login`.") from None
        if isinstance(error, errors.RepositoryNotFoundError):
            raise CheckpointError(
                f"There is no folder {repo_id}, and the Hub has no such repository. Check the spelling; for a "
                "private one, run `hf auth login`."
            ) from None
        if status == 403:
            raise HubError(f"The Hub answered 403: you may not read {repo_id}. Check your token's rights.") from error
        raise HubError(f"The Hub answered {status} for {repo_id}. Try again later. {error}") from error
    except Exception as error:  # its HTTP library, and so its errors, differ between versions
        raise HubError(
            f"The transfer of {repo_id} failed or was cut off ({type(error).__name__}: {error}). "
            "Check the network and the free space, and try again."
        ) from error
