// Package run is the state machine of an agent run, in the vocabulary of the
// Platonic agent harness: 18 events, 15 phases and 13 rejections.
//
// Start with the zero [State] and [State.Apply] each [Record] in order. After
// any of them, [State.Pending] says what the host has to do next. The package
// has no I/O, clock or goroutine, and a [Command] is only a description, so
// replaying a run can never repeat one of its effects.
package run

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
)

// A Phase is where a run stands between two events.
type Phase string

// The phases. A run that stops in any of them is valid.
const (
	PhaseNotStarted            Phase = "not_started"
	PhaseReadyForContext       Phase = "ready_for_context"
	PhaseReadyToRequestModel   Phase = "ready_to_request_model"
	PhaseAwaitingModelResponse Phase = "awaiting_model_response"
	PhaseAwaitingToolCall      Phase = "awaiting_tool_call"
	PhaseAwaitingPolicy        Phase = "awaiting_policy"
	PhaseAwaitingApproval      Phase = "awaiting_approval"
	PhaseReadyToExecuteTool    Phase = "ready_to_execute_tool"
	PhaseToolRunning           Phase = "tool_running"
	PhaseTurnConcluded         Phase = "turn_concluded"
	PhasePolicyDenied          Phase = "policy_denied"
	PhaseApprovalDenied        Phase = "approval_denied"
	PhaseToolFailed            Phase = "tool_failed"
	PhaseFinished              Phase = "finished"
	PhaseFailed                Phase = "failed"
)

// Ended reports whether the run has finished or failed.
func (p Phase) Ended() bool { return p == PhaseFinished || p == PhaseFailed }

// idle phases lie between turns.
func (p Phase) idle() bool {
	switch p {
	case PhaseReadyForContext, PhaseTurnConcluded, PhasePolicyDenied, PhaseApprovalDenied, PhaseToolFailed:
		return true
	}
	return false
}

func (p Phase) live() bool { return p != PhaseNotStarted && !p.Ended() }

// A Command is what a host has to do next: a [RequestModel], an
// [AwaitApproval] or an [ExecuteTool]. Commands are derived, never stored.
type Command interface{ command() }

// RequestModel asks the host to send a context to a model.
type RequestModel struct {
	TurnID  string
	Step    uint32
	Context Context
}

// AwaitApproval asks the host to get a decision on a call.
type AwaitApproval struct {
	CallID string
	Reason string // the policy's
}

// ExecuteTool asks the host to run a call.
type ExecuteTool struct{ Call ToolCall }

func (RequestModel) command()  {}
func (AwaitApproval) command() {}
func (ExecuteTool) command()   {}

// A State is all that the events so far imply. The zero State is a run that
// has not started. It keeps the slices of the events it is given and hands
// them out in commands, so treat both as read-only. Do not copy a State in use.
type State struct {
	now       position
	usedTurns map[string]bool
	usedCalls map[string]bool
}

// position is the part of a State that is cheap to copy. A transition works on
// a copy, which is how a rejected event changes nothing.
type position struct {
	phase      Phase
	runID      string
	nextSeq    uint64
	step       uint32
	turnID     string
	context    Context
	proposals  []ToolProposal
	call       ToolCall
	reason     string // why the call needs approval
	compacting bool   // the next context must be that of turnID
	approved   bool   // an actor approved call, and no grant has used that yet
	granted    bool
	grant      CredentialGranted
}

// Phase returns where the run stands.
func (s *State) Phase() Phase { return cmp.Or(s.now.phase, PhaseNotStarted) }

// RunID returns the id that the first event bound.
func (s *State) RunID() string { return s.now.runID }

// NextSeq returns the number that the next record must have.
func (s *State) NextSeq() uint64 { return s.now.nextSeq }

// Grant returns the credential that is lent out, if there is one.
func (s *State) Grant() (grant CredentialGranted, active bool) { return s.now.grant, s.now.granted }

// Pending returns the command that the host owes, or nil.
func (s *State) Pending() Command {
	switch s.now.phase {
	case PhaseReadyToRequestModel:
		return RequestModel{s.now.turnID, s.now.step, s.now.context}
	case PhaseAwaitingApproval:
		return AwaitApproval{s.now.call.ID, s.now.reason}
	case PhaseReadyToExecuteTool:
		return ExecuteTool{s.now.call}
	}
	return nil
}

// Check returns the error that [State.Apply] would, and changes nothing.
func (s *State) Check(r Record) error {
	_, err := s.after(r)
	return err
}

// Apply advances the state by one record, in time independent of the run's
// length. If the record may not come next it returns a [*Rejection] and
// changes nothing.
func (s *State) Apply(r Record) error {
	next, err := s.after(r)
	if err != nil {
		return err
	}
	s.now = next
	switch e := r.Event.(type) {
	case Started:
		s.usedTurns, s.usedCalls = map[string]bool{}, map[string]bool{}
	case ContextBuilt:
		s.usedTurns[e.TurnID] = true
	case ToolCallProposed:
		s.usedCalls[e.Call.ID] = true
	}
	return nil
}

var errNoEvent = errors.New("run: a record needs an event, given by value")

func (s *State) after(r Record) (position, error) {
	if !byValue(r.Event) {
		return position{}, errNoEvent
	}
	next := s.now
	next.phase = s.Phase()
	rejection := next.admit(r)
	if rejection == nil {
		rejection = s.transition(&next, r.Event)
	}
	if rejection != nil {
		return position{}, rejection
	}
	next.runID = r.RunID
	next.nextSeq++
	return next, nil
}

// admit makes the checks that come before the transition table.
func (p *position) admit(r Record) *Rejection {
	if r.Seq != p.nextSeq {
		return mismatch(SequenceMismatch, p.nextSeq, r.Seq)
	}
	if p.phase != PhaseNotStarted && r.RunID != p.runID {
		return mismatch(RunIDMismatch, p.runID, r.RunID)
	}
	if !p.compacting {
		return nil
	}
	switch e := r.Event.(type) {
	case Failed:
		return nil
	case ContextBuilt:
		return p.sameTurn(e.TurnID)
	}
	return p.invalid(r.Event)
}

// transition is the table. It may leave p half changed when it rejects.
func (s *State) transition(p *position, event Event) *Rejection {
	switch e := event.(type) {
	case Started:
		if p.move(PhaseNotStarted, PhaseReadyForContext) {
			return nil
		}
	case ContextCompacted:
		if p.phase.idle() && !p.granted {
			p.compacting, p.turnID = true, e.TurnID
			return cmp.Or(checkRange(e), reused(TurnReused, s.usedTurns, e.TurnID))
		}
	case ContextBuilt:
		if p.phase.idle() && !p.granted {
			p.phase, p.compacting, p.turnID, p.context = PhaseReadyToRequestModel, false, e.TurnID, e.Context
			return cmp.Or(reused(TurnReused, s.usedTurns, e.TurnID), checkBudget(e.Context))
		}
	case ModelRequested:
		if p.move(PhaseReadyToRequestModel, PhaseAwaitingModelResponse) {
			return p.sameStep(e.TurnID, e.Step)
		}
	case ModelFailed:
		if p.move(PhaseAwaitingModelResponse, PhaseReadyToRequestModel) {
			return p.sameStep(e.TurnID, e.Step)
		}
	case ModelResponded:
		if p.move(PhaseAwaitingModelResponse, PhaseAwaitingToolCall) {
			rejection := p.sameStep(e.TurnID, e.Step)
			if len(e.ProposedCalls) == 0 {
				p.phase = PhaseTurnConcluded
			}
			p.step, p.context, p.proposals = p.step+1, Context{}, e.ProposedCalls
			return rejection
		}
	case ToolProposalsRejected:
		if p.move(PhaseAwaitingToolCall, PhaseTurnConcluded) {
			return cmp.Or(p.sameTurn(e.TurnID), unless(!blank(e.Reason), EmptyToolProposalsRejectionReason))
		}
	case ToolCallProposed:
		if p.move(PhaseAwaitingToolCall, PhaseAwaitingPolicy) {
			p.call = e.Call
			return cmp.Or(p.sameTurn(e.TurnID),
				unless(slices.ContainsFunc(p.proposals, e.Call.matcher()), UnproposedToolCall),
				reused(ToolCallReused, s.usedCalls, e.Call.ID))
		}
	case PolicyEvaluated:
		if next, known := afterPolicy[e.Decision.Decision]; known && p.move(PhaseAwaitingPolicy, next) {
			p.reason = e.Decision.Reason
			return p.sameCall(e.CallID)
		}
	case ApprovalGranted:
		if p.move(PhaseAwaitingApproval, PhaseReadyToExecuteTool) {
			p.approved = true
			return p.sameCall(e.CallID)
		}
	case ApprovalDenied:
		if p.move(PhaseAwaitingApproval, PhaseApprovalDenied) {
			return p.sameCall(e.CallID)
		}
	case CredentialGranted:
		if p.phase == PhaseReadyToExecuteTool {
			return cmp.Or(p.sameCall(e.CallID), p.lend(e))
		}
	case CredentialRevoked:
		if p.phase.live() && p.granted {
			return cmp.Or(mismatch(ToolCallMismatch, p.grant.CallID, e.CallID), p.takeBack(e))
		}
	case ToolStarted:
		if p.move(PhaseReadyToExecuteTool, PhaseToolRunning) {
			p.approved = false
			return p.sameCall(e.CallID)
		}
	case ToolFinished:
		if p.move(PhaseToolRunning, PhaseTurnConcluded) {
			return p.sameCall(e.Result.CallID)
		}
	case ToolFailed:
		if p.move(PhaseToolRunning, PhaseToolFailed) {
			return p.sameCall(e.CallID)
		}
	case Finished:
		if !p.granted && p.move(PhaseTurnConcluded, PhaseFinished) {
			return nil
		}
	case Failed:
		if p.phase.live() && !p.granted {
			p.phase, p.compacting = PhaseFailed, false
			return nil
		}
	}
	return p.invalid(event)
}

var afterPolicy = map[Decision]Phase{
	Allow:           PhaseReadyToExecuteTool,
	RequireApproval: PhaseAwaitingApproval,
	Deny:            PhasePolicyDenied,
}

func (p *position) move(from, to Phase) bool {
	if p.phase != from {
		return false
	}
	p.phase = to
	return true
}

func (p *position) lend(e CredentialGranted) *Rejection {
	if !p.approved || p.granted || blank(e.CredentialID) {
		return p.invalid(e)
	}
	p.approved, p.granted, p.grant = false, true, e
	return nil
}

func (p *position) takeBack(e CredentialRevoked) *Rejection {
	if e.CredentialID != p.grant.CredentialID {
		return p.invalid(e)
	}
	p.granted, p.grant = false, CredentialGranted{}
	return nil
}

func (p *position) invalid(e Event) *Rejection {
	return &Rejection{Kind: InvalidTransition, Phase: p.phase, Event: e.Name()}
}

func (p *position) sameTurn(id string) *Rejection { return mismatch(TurnMismatch, p.turnID, id) }
func (p *position) sameCall(id string) *Rejection { return mismatch(ToolCallMismatch, p.call.ID, id) }

func (p *position) sameStep(turnID string, step uint32) *Rejection {
	return cmp.Or(p.sameTurn(turnID), mismatch(StepMismatch, p.step, step))
}

func unless(ok bool, kind Kind) *Rejection {
	if ok {
		return nil
	}
	return &Rejection{Kind: kind}
}

func reused(kind Kind, used map[string]bool, id string) *Rejection {
	if !used[id] {
		return nil
	}
	return &Rejection{Kind: kind, ID: id}
}

func checkRange(e ContextCompacted) *Rejection {
	if e.DroppedTurnStart < e.DroppedTurnEndExclusive {
		return nil
	}
	return &Rejection{Kind: InvalidCompactionRange, Start: e.DroppedTurnStart, End: e.DroppedTurnEndExclusive}
}

func checkBudget(c Context) *Rejection {
	var used uint64
	for _, f := range c.Fragments {
		used += uint64(f.EstimatedTokens)
	}
	if used <= uint64(c.TokenBudget) {
		return nil
	}
	return &Rejection{Kind: ContextBudgetExceeded, Used: uint32(min(used, math.MaxUint32)), Budget: c.TokenBudget}
}

func blank(s string) bool { return strings.TrimSpace(s) == "" }
