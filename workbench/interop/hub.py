"""Upload an export to the Hugging Face Hub, with the token that `hf auth login` has stored."""

import shlex
from pathlib import Path

from huggingface_hub import HfApi, errors, get_token, utils

from workbench.core.errors import WorkbenchError


def check_push(repository: str) -> None:
    """Refuse, before anything is written, what is sure to fail."""
    try:
        utils.validate_repo_id(repository)
    except errors.HFValidationError:
        raise WorkbenchError(f"{repository!r} is no name for a repository. Write OWNER/NAME.") from None
    if not get_token():
        raise WorkbenchError(
            "Pushing needs a Hub token that may write. Run `hf auth login`, or set HF_TOKEN."
        )


def push(folder: Path, repository: str, *, public: bool) -> str:
    """Make a new repository of the folder, and return its address. One that exists is never written to."""
    api = HfApi()
    try:
        made = api.create_repo(repository, private=not public)
        api.upload_folder(repo_id=made.repo_id, folder_path=folder, commit_message="Add the trained model")
    except Exception as error:  # The Hub client lets its HTTP library's own errors through.
        status = getattr(getattr(error, "response", None), "status_code", None)
        causes = {409: "it exists", 401: "the token was refused", 403: "the token may not write there"}
        cause = causes.get(status or 0, f"status {status}" if status else type(error).__name__)
        command = shlex.join(["hf", "upload", repository, str(folder), *["--private"] * (not public)])
        raise WorkbenchError(
            f"Pushing to {repository} failed: {cause}. The export is whole, and `{command}` uploads it."
        ) from None
    return str(made)
