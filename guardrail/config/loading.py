"""Reading guardrail.yaml."""

from pathlib import Path

from guardrail.config.guard import Config
from guardrail_policies.files.documents import Document
from guardrail_policies.files.loading import locate_policy


def load_config(path: str | Path) -> Config:
    """Read a config file, and make the paths in it independent of the working directory."""
    document = Document(Path(path))
    config = document.validate(Config)
    folder = document.path.parent
    encoder = config.encoder
    local: dict[str, str] = {}
    named = encoder.model in ("default", "none") or encoder.backend == "vllm"
    if not named and ((folder / encoder.model).exists() or encoder.model.startswith(".")):
        local["model"] = str((folder / encoder.model).resolve())
    if encoder.calibration:
        local["calibration"] = str(folder / encoder.calibration)

    def located(policy: str, *at: str | int) -> str:
        return str(locate_policy(policy, folder, document.place(at)))

    keys = tuple(
        key.model_copy(update={"policy": located(key.policy, "proxy", "keys", index, "policy")})
        if key.policy is not None
        else key
        for index, key in enumerate(config.proxy.keys)
    )
    offered = {
        name: located(policy, "proxy", "policies", name)
        for name, policy in config.proxy.policies.items()
    }
    audit = config.audit
    store = config.store
    if audit is not None:
        audit = audit.model_copy(update={"path": str((folder / audit.path).absolute())})
    if store.sqlite_file is not None:
        store = store.model_copy(update={"url": f"sqlite:{(folder / store.sqlite_file).resolve()}"})
    judges = [
        judge.model_copy(update={"model": str((folder / judge.model).resolve())})
        if judge.backend in ("local", "vllm") and (folder / judge.model).is_dir()
        else judge
        for judge in config.judges
    ]
    detectors = {
        name: own.model_copy(update={"folder": str((folder / (own.folder or "")).resolve())})
        for name, own in config.detectors.items()
    }
    return config.model_copy(
        update={
            "detectors": detectors,
            "policy": located(config.policy, "policy"),
            "encoder": encoder.model_copy(update=local),
            "judges": tuple(judges),
            "store": store,
            "audit": audit,
            "proxy": config.proxy.model_copy(update={"keys": keys, "policies": offered}),
        }
    )
