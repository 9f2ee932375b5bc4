import shutil
from types import SimpleNamespace

import huggingface_hub as hub

from workbench.models.sources import locate


def test_a_mirror_whose_listing_is_newer_than_its_files_serves_them(micro, tmp_path, monkeypatch):
    held = shutil.copytree(micro, tmp_path / "older")
    listing = SimpleNamespace(
        sha="newer", siblings=[SimpleNamespace(rfilename=file.name) for file in held.iterdir()]
    )

    def snapshot(name, revision=None, **options):
        if (revision or listing.sha) != held.name:
            raise FileNotFoundError(revision)
        return held

    monkeypatch.setattr(hub, "model_info", lambda name, revision, timeout: listing)
    monkeypatch.setattr(hub, "hf_hub_download", lambda name, file, revision: held / file)
    monkeypatch.setattr(hub, "snapshot_download", snapshot)
    assert locate("some/model").identity == "older"
