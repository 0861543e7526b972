"""Digests of the user's code: what a point's methods share, and each method's own."""

import json
from pathlib import Path

from gossipnet import plugins
from gossipnet.algorithms import METHODS
from gossipnet.fingerprint import Fingerprints
from gossipnet.network.codecs import CODECS
from gossipnet.problems import LOSS_CLASSES
from gossipnet.runtime.spec import Job, Setting

OWN_CODE = ("custom", "neural")
"""The kinds of problem whose loss may be the user's."""


class CodeRecords:
    """A method's digests cover only what it reads, so that an edit to another leaves them alone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, dict[str, str]] = {}

    def shared(self, setting: Setting) -> dict[str, str]:
        settings, classes = setting.problem["settings"], []
        if setting.problem["kind"] in OWN_CODE and settings["loss"] not in LOSS_CLASSES:
            classes.append(("loss", settings["loss"]))
        others = {"prox": settings.get("prox"), "attack": setting.faults.attack}
        return self._digests(classes, [settings.get("options", {}), others])

    def of(self, job: Job) -> dict[str, str]:
        classes = [("algorithm", job.method)] * (job.method not in METHODS)
        if job.codec and job.codec not in CODECS:
            classes.append(("codec", job.codec))
        return self._digests(classes, [job.fields, job.codec_fields])

    def _digests(self, classes: list[tuple[str, str]], tables: list[dict]) -> dict[str, str]:
        tables = [{k: v for k, v in table.items() if plugins.references_in(v)} for table in tables]
        if not classes and not any(tables):
            return {}
        if (key := json.dumps([classes, tables])) not in self._known:
            self._known[key] = Fingerprints(self._folder).of(classes, tables)
        return self._known[key]
