package run_test

import (
	"fmt"

	"github.com/ledgerctl/ledgerctl/replay/run"
)

func Example() {
	input := []byte(`{"path":"notes.txt"}`)
	call := run.ToolCall{ID: "call_1", Tool: "file.write", Effect: run.WorkspaceWrite, Input: input}

	var state run.State
	for _, event := range []run.Event{
		run.Started{AgentID: "editor"},
		run.ContextBuilt{TurnID: "turn_1"},
		run.ModelRequested{TurnID: "turn_1", Model: "gpt-4o"},
		run.ModelResponded{TurnID: "turn_1", ProposedCalls: []run.ToolProposal{{Tool: "file.write", Input: input}}},
		run.ToolCallProposed{TurnID: "turn_1", Call: call},
		run.PolicyEvaluated{CallID: call.ID, Decision: run.DefaultPolicy(call.Effect)},
		run.ToolStarted{CallID: call.ID}, // nobody has approved it
	} {
		if err := state.Apply(run.Record{Seq: state.NextSeq(), RunID: "run-1", Event: event}); err != nil {
			fmt.Println(err)
		}
	}
	fmt.Printf("%+v\n", state.Pending())
	// Output:
	// InvalidTransition: tool_started may not come here, in phase awaiting_approval
	// {CallID:call_1 Reason:workspace_write needs approval}
}
