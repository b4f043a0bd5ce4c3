package run

import "fmt"

// A Kind names the rule that an event broke.
type Kind string

// The kinds of rejection, with the fields of [Rejection] that each sets.
const (
	SequenceMismatch                  Kind = "SequenceMismatch"       // Expected, Actual
	RunIDMismatch                     Kind = "RunIdMismatch"          // Expected, Actual
	TurnMismatch                      Kind = "TurnMismatch"           // Expected, Actual
	StepMismatch                      Kind = "StepMismatch"           // Expected, Actual
	ToolCallMismatch                  Kind = "ToolCallMismatch"       // Expected, Actual
	InvalidTransition                 Kind = "InvalidTransition"      // Phase, Event
	TurnReused                        Kind = "TurnReused"             // ID
	ToolCallReused                    Kind = "ToolCallReused"         // ID
	ContextBudgetExceeded             Kind = "ContextBudgetExceeded"  // Used, Budget
	InvalidCompactionRange            Kind = "InvalidCompactionRange" // Start, End
	UnproposedToolCall                Kind = "UnproposedToolCall"
	EmptyToolProposalsRejectionReason Kind = "EmptyToolProposalsRejectionReason"
	EmptyIdentifier                   Kind = "EmptyIdentifier" // ID, the kind of id; raised by the codec
)

// A Rejection is the error for an event that may not come next.
type Rejection struct {
	Kind             Kind
	Expected, Actual string
	Phase            Phase
	Event            string
	ID               string
	Used, Budget     uint32 // Used stops at the largest uint32
	Start, End       uint64 // End is exclusive
}

func (r *Rejection) Error() string { return string(r.Kind) + ": " + r.detail() }

func (r *Rejection) detail() string {
	switch r.Kind {
	case SequenceMismatch, StepMismatch:
		return fmt.Sprintf("expected %s, found %s", r.Expected, r.Actual)
	case InvalidTransition:
		return fmt.Sprintf("%s may not come here, in phase %s", r.Event, r.Phase)
	case TurnReused, ToolCallReused:
		return fmt.Sprintf("%.100q was used earlier in this run", r.ID)
	case ContextBudgetExceeded:
		return fmt.Sprintf("the fragments take %d tokens of a budget of %d", r.Used, r.Budget)
	case InvalidCompactionRange:
		return fmt.Sprintf("the range from %d up to %d holds no turn", r.Start, r.End)
	case UnproposedToolCall:
		return "the model proposed no call with this tool and input"
	case EmptyToolProposalsRejectionReason:
		return "the reason is blank"
	case EmptyIdentifier:
		return r.ID + " is blank"
	}
	return fmt.Sprintf("expected %.100q, found %.100q", r.Expected, r.Actual)
}

func mismatch[T comparable](kind Kind, expected, actual T) *Rejection {
	if expected == actual {
		return nil
	}
	return &Rejection{Kind: kind, Expected: fmt.Sprint(expected), Actual: fmt.Sprint(actual)}
}
