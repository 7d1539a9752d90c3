"""The span attributes that Truepath reads and writes. They are a wire format: see docs/wire-format.md."""

FORMAT_VERSION = 1
SCOPE = "truepath"

# On the resource.
FORMAT = "truepath.format"

# On every span.
RUN_ID = "workflow_instance_id"
WORKFLOW = "gen_ai.workflow.name"
AGENT = "gen_ai.agent.id"
OPERATION = "gen_ai.operation.name"

# On steps.
TOOL_NAME = "gen_ai.tool.name"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"

# On the workflow span. Notes (messages, reasons, hand-offs, reads and writes) use NAME and INPUT.
NAME = "truepath.name"
INPUT = "truepath.input"
OUTPUT = "truepath.output"
OUTCOME = "truepath.outcome"
TASK_ID = "truepath.task_id"
VERSION = "truepath.version"

# Causal order and loss detection.
PARTS = "truepath.parts"
CLOCK = "truepath.clock"
COUNT = "truepath.count"

# Values of OPERATION.
INVOKE_WORKFLOW = "invoke_workflow"
INVOKE_AGENT = "invoke_agent"
EXECUTE_TOOL = "execute_tool"
HANDOFF = "truepath.handoff"
RESUME = "truepath.resume"
MESSAGE = "truepath.message"
REASON = "truepath.reason"
READ = "truepath.read"
WRITE = "truepath.write"
CLOSE = "truepath.close"

# Values of OUTCOME.
SUCCESS = "success"
FAILURE = "failure"
PAUSED = "paused"
PREVENTED = "prevented"

# The header that carries a run.
CARRIER = "truepath-context"

# Marks inside captured content. A rule that needs a marked value is unknown.
MASKED = "[truepath:masked]"
CUT = "[truepath:cut]"
