"""What is wrong with an agent's keys, plugins and policy. It calls no model or tool."""

import asyncio
import os
from dataclasses import replace
from typing import Literal

from msgspec import Struct

from logos import extras
from logos.config.agent import AgentConfig
from logos.config.plugins import PluginSource
from logos.events.errors import LogosError
from logos.events.unset import only_in_dotenv
from logos.runtime import tracing
from logos.runtime.assembly import verify
from logos.runtime.changes import Changes
from logos.runtime.loading import secret_values
from logos.runtime.plugins import plugins
from logos.runtime.sessions import Sessions


class Finding(Struct, omit_defaults=True):
    """`fix` has the commands that mend it. Where there are none, `detail` says what to do."""

    area: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    fix: list[str] = []


async def examine(scratch: Sessions, config: AgentConfig, changes: Changes) -> list[Finding]:
    """Start every plugin on an empty log, where no cached manifest vouches for it and no sensor reaches a session."""
    removed = changes.removed
    sources = {s.recipe.name: s if s.recipe.script else replace(s, logged=None) for s in config.sources}
    for name, added in changes.added.items():
        if name not in removed and (name not in sources or sources[name].recipe != added.recipe):
            sources[name] = PluginSource(added.recipe)
    config, settings = replace(config, sources=list(sources.values())), config.settings
    wanted = [*settings.secrets, *(name for s in sources.values() for name in s.recipe.env if name not in s.env)]
    unset = [name for name in dict.fromkeys(wanted) if not os.environ.get(name)]
    findings = [
        Finding("keys", "warning", only_in_dotenv(name) or f"The variable {name} is not set. Export it.")
        for name in unset
    ]
    try:
        if tracing.setting("ENDPOINT"):
            extras.require("otel", "OpenTelemetry")
    except LogosError as error:
        findings.append(Finding("extras", "warning", f"No spans are sent. {error}"))
    models = {*settings.route, settings.cheaper, *(critic.critic for critic in settings.critics)}

    async def start(source: PluginSource) -> list[Finding]:
        name = source.recipe.name
        area = "model" if name in models else "plugin"
        if name in removed:
            return [Finding(area, "warning", f"{name} was removed. Bring it back with `logos plugins add`.")]
        if source.recipe.script:
            return [Finding(area, "warning", f"{name} exists only in {source.recipe.script}, so it was not tried.")]
        try:
            loaded = await scratch.engine.loader.load(source, None, secrets, 0, None)
        except LogosError as error:
            return [Finding(area, "problem", str(error))]
        manifest = loaded.spec.manifest
        parts = (manifest.tools, "tool"), (manifest.checks, "check"), (manifest.models, "model")
        offered = (
            ", ".join(f"{len(items):,} {noun}{'s' * (len(items) > 1)}" for items, noun in parts if items) or "nothing"
        )
        detail = (
            f"{name} loads and lacks no key. It was not called." if area == "model" else f"{name} offers {offered}."
        )
        skipped = [f"The tool {tool} of {name} is set aside: {why}" for tool, why in manifest.skipped.items()]
        warnings = [*skipped, *(f"{name}: {warning}" for warning in manifest.warnings)]
        return [Finding(area, "ok", detail), *(Finding(area, "warning", why) for why in warnings)]

    try:
        secrets = secret_values(settings.secrets)
        findings += [f for found in await asyncio.gather(*map(start, sources.values())) for f in found]
        if all(finding.status != "problem" for finding in findings):  # Each works alone. Do they fit together?
            findings += [Finding("plugin", "problem", p.problem) for p in await plugins(scratch, config) if p.problem]
            team = (await scratch.engine.load(config)).team()
            findings += [
                Finding("policy", "warning", why) for one in team for why in verify(one.index, one.config.settings)
            ]
    except LogosError as error:
        findings.append(Finding("config", "problem", str(error)))
    return findings
