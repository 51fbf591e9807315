"""An agent as its sessions log it: settings, and each plugin's functions and launch recipe."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from logos.events.data import Effect as Effect

Isolation = Literal["process", "inline"]
Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=0)]

TOOL_SECONDS = 600.0
CHECK_SECONDS = 30.0
SETTLE_SECONDS = 30.0
EVERY_TOOL = "*"
DRIVER = "logos:driver"  # The plugin whose functions come from the code that drives a session.
INHERITED = "../"  # Begins the name of what a sub-agent has from its parent.


class Record(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Stored without its defaults, so a default never changes once it is released."""


class FunctionSpec(Record, kw_only=True):
    name: str
    plugin: str = ""
    shared: bool = False  # Runs beside other calls in one process, not alone in a pool's.
    original: str = ""  # The plugin's own name for it, where the agent knows it by another.
    isolation: Isolation | None = None  # Where it asks to run, if it does.


class ToolSpec(FunctionSpec, kw_only=True):
    description: str = ""
    schema: dict[str, Any] = field(default_factory=lambda: {"type": "object"})
    effect: Effect = "write"
    timeout: Positive = TOOL_SECONDS
    approval: bool = False
    probe: bool = False
    rehearse: bool = False
    undo: Effect | None = None  # The effect of the inverse, where there is one.
    on_doubt: Literal["wait", "tell"] | None = None
    fallback: str | None = None
    expires: Positive | None = None  # Seconds after which a call that has not begun is dropped.
    hidden: bool = False  # Not offered to the model.
    identity: list[str] | None = None  # The arguments that make two calls the same. By default, all of them.
    parallel: bool = False  # Its calls neither wait for the others of a reply, nor hold them up.
    settle: Annotated[float, Meta(ge=0)] = SETTLE_SECONDS  # How long a request may take to land, once cut off.
    transaction: bool = False  # It commits its key with its writes, so its probe can always tell in the end.
    untrusted: bool = False  # Its results are outside text.
    guarded: list[str] | None = None  # The arguments that have to be accounted for after that. By default, all.
    handoff: str = ""  # The agent that it passes the conversation to.
    source: list[str] = []  # Of a driver's tool: the module, folder and attribute from which it can be imported.


class FlowSpec(FunctionSpec, kw_only=True):
    """A workflow, which has a `schema` for its arguments, or a behavior."""

    schema: dict[str, Any] | None = None
    on: list[str] = []
    where: str = ""
    shape: list[str] = []
    relation: str = ""
    timer: str = ""
    cron: str = ""
    zone: str = "UTC"
    session: str = ""  # Where its schedule is kept. By default, in the session that has the agent's name.
    schemas: dict[str, dict[str, Any]] = {}
    uses: list[str] = []  # The tools and agents that its code names.
    timeout: Positive = 60.0  # For the code between two awaits.


class CheckSpec(FunctionSpec, kw_only=True):
    before: list[str] = []
    after: list[str] = []
    answer: bool = False
    timeout: Positive = CHECK_SECONDS
    critic: str | None = None  # The model that judges. Such a check has no plugin of its own.
    instructions: str = ""


class Price(Record):
    """Dollars per million tokens."""

    input: Annotated[float, Meta(ge=0)]
    output: Annotated[float, Meta(ge=0)]


class ModelSpec(FunctionSpec, kw_only=True):
    window: int | None = None  # Tokens.
    max_output: int | None = None
    price: Price | None = None
    first_token: Positive | None = None  # Seconds, as are the next two.
    progress: Positive | None = None
    timeout: Positive = 1800.0


class Manifest(Record):
    """What a plugin offers, and how it wants to be run."""

    tools: list[ToolSpec] = []
    checks: list[CheckSpec] = []
    models: list[ModelSpec] = []
    flows: list[FlowSpec] = []
    requires: list[str] = []
    processes: Annotated[int, Meta(ge=1)] | None = None
    memory_mb: Annotated[int, Meta(ge=1)] | None = None
    sensor: bool = False  # Publishes events, so it runs without being called.
    files: list[str] = []  # Its code. A change to one of them replaces the plugin.
    skipped: dict[str, str] = {}  # Tools that cannot be used, and why.
    instructions: str = ""  # How to use its tools, for the model.
    warnings: list[str] = []  # For `logos doctor`.


class PluginConfig(Record):
    """How to start a plugin. `env` has the names of its variables, never their values."""

    name: str
    module: str = ""  # A module's name or a file's path. Empty where only `script` has the code.
    options: dict[str, Any] = {}
    only: list[str] | None = None  # The module's attributes to take, when not all.
    cwd: str = ""
    path: list[str] = []
    env: list[str] = []
    script: str = ""
    inline: bool = False
    untrusted: bool = False  # What its tools return is outside text.
    remote: bool = False  # With a bus, other sites serve it.
    muted: bool = False  # It serves an evaluation, so what it publishes goes nowhere.
    inherited: bool = False  # An ancestor's plugin, of which only what guards calls applies.
    requires: list[str] = []
    processes: Annotated[int, Meta(ge=1)] | None = None
    memory_mb: Annotated[int, Meta(ge=1)] | None = None


class Rule(Record, kw_only=True):
    """Policy: the first rule whose CEL condition holds decides. The model, or the approver, sees `why`."""

    name: str
    when: str
    then: Literal["allow", "ask", "deny"]
    why: str = ""


class Budget(Record, kw_only=True):
    """Limits on a turn, a session, or a session's day in UTC. A step is a model call.

    With `by`, it is one budget for all the sessions that share that var: for each day, or else for good.
    Past `soft` of any limit the agent uses its `cheaper` model; at the limit it waits for a person.
    """

    steps: Count | None = None
    tokens: Count | None = None
    usd: Annotated[float, Meta(ge=0)] | None = None
    seconds: Annotated[float, Meta(ge=0)] | None = None
    calls: dict[str, Count] = {}
    per: Literal["turn", "session", "day"] = "turn"
    soft: Annotated[float, Meta(gt=0, le=1)] = 0.8
    by: str = ""


class Throttle(Record, kw_only=True):
    """At most `concurrency` at once, and `rate` in any `per` seconds, over all workers.

    It counts the calls to a `tool` or a `model`, where "*" is each one, or with neither, the agent's turns. With `by`,
    each value of that var has a limit of its own. Those who wait take turns by the var `fair`.
    """

    tool: str = ""
    model: str = ""
    concurrency: Annotated[int, Meta(ge=1)] | None = None
    rate: Annotated[int, Meta(ge=1)] | None = None
    per: Positive = 60.0
    by: str = ""
    fair: str = ""

    def __post_init__(self) -> None:
        if not (self.concurrency or self.rate) or (self.tool and self.model):
            raise ValueError("a throttle needs a concurrency or a rate, and may name a tool or a model but not both")


class Limits(Record, kw_only=True):
    """How long an agent keeps trying."""

    retries: Count = 4  # Of a model call, for each model.
    patience: Annotated[float, Meta(ge=0)] = 60.0  # A longer Retry-After falls back, or becomes a visible timer.
    revisions: Count = 3  # Times in a turn that checks may send one tool's calls, or the answer, back.
    repeats: Count = 10  # Steps without progress before the turn fails. 0 turns loop detection off.
    confidence: Annotated[float, Meta(ge=0, le=1)] = 0.0  # A check that allows with less asks a person.
    cascade: Count = 16  # How many behaviors may set one another off in a chain.
    concurrency: dict[str, Annotated[int, Meta(ge=1)]] = {}  # Short for throttles on models, by name or "*".


class Waits(Record, kw_only=True):
    """Who is asked, in order, and how many seconds each has before the wait moves on or expires."""

    assignees: list[str] = []
    expire: Positive | None = None


class Board(Record, kw_only=True):
    """A team's shared facts: the session `name`, or else one that belongs to the team's root.

    Of two claims that collide the `first` stays, the `last` overwrites it if the gate allows, or a person is
    asked. Members sync as often as it takes for a share `stability` of their steps to end with less than the
    share `drift` of what they have read gone stale.
    """

    name: str = ""
    conflicts: Literal["first", "last", "ask"] = "first"
    drift: Annotated[float, Meta(gt=0, le=1)] = 0.5
    stability: Annotated[float, Meta(gt=0, le=1)] = 0.9


class Paging(Record, kw_only=True):
    """How many `tokens` a request may hold: by default, what the model's window leaves beside a reply.

    `summary` has a model, the agent's own if it is True, sum up what is paged out. `memory` keeps facts across
    sessions, apart for each value of the `vars` that it names, or of all of them if it is True. With more than
    `tools` tools, schemas are loaded on demand.
    """

    tokens: Annotated[int, Meta(ge=256)] | None = None
    summary: Any = False
    embeddings: bool = True
    memory: bool | list[str] = False
    tools: Annotated[int, Meta(ge=1)] = 126  # With the pager's own two, as many as OpenAI takes.


class Settings(Record, kw_only=True):
    name: str
    description: str = ""  # What a parent's model is told that it is for.
    instructions: str = ""
    output: dict[str, Any] | None = None
    policy: list[Rule] = []
    budgets: list[Budget] = []
    throttles: list[Throttle] = []
    limits: Limits = field(default_factory=Limits)
    waits: Waits = field(default_factory=Waits)
    context: Paging = field(default_factory=Paging)
    route: list[str] = []  # Models, in the order that they are tried.
    cheaper: str | None = None
    critics: list[CheckSpec] = []
    on_doubt: Literal["wait", "tell"] = "wait"
    on_failure: Literal["keep", "undo"] = "keep"
    on_wait: str | None = None
    secrets: list[str] = []
    untrusted: list[str] = []  # The types of event that hold outside text.
    natives: list[ToolSpec] = []  # Tools that the core itself serves.
    workflow: str = ""  # What `run` starts, in place of a conversation.
    driven: bool = False  # Its turns are run by code of the user's, and not by a model of its own.
    entry: FlowSpec | None = None  # That code, where Logos calls it, and
    source: list[str] = []  # the module, folder and attribute from which it can be imported.
    prices: dict[str, Price] = {}  # Of the models that it calls, by name or "*".
    schemas: dict[str, dict[str, Any]] = {}  # By the type of object or relation.
    board: Board | None = None
    inherited: list[list[Rule]] = []  # Each ancestor's policy.
    borrows: list[str] = []  # The limits in its ancestors' budgets, and
    charged: list[str] = []  # the shared totals that its loans are added to there.
    handoffs: list[str] = []  # Those of its members that it passes the conversation to.


class Origin(Record):
    """The configuration file that an agent came from, and the flags that overrode it."""

    file: str
    overrides: dict[str, Any] = {}


class PluginSpec(Record):
    """A plugin as an agent has it. One that is not offered says why in `missing`."""

    recipe: PluginConfig
    manifest: Manifest
    version: str
    missing: str = ""


class Spec(Record):
    settings: Settings
    plugins: list[PluginSpec]
    origin: Origin | None = None
    members: "list[Spec]" = []  # Its sub-agents.
