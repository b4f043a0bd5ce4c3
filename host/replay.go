package host

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/bytediff"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/platonic"
	"github.com/ledgerctl/ledgerctl/internal/runlog"
	"github.com/ledgerctl/ledgerctl/ledger"
	"github.com/ledgerctl/ledgerctl/redact"
	"github.com/ledgerctl/ledgerctl/replay/run"
)

// ErrDiverged matches a rerun that does something other than its recording.
// It also matches [chain.ErrEvidence].
var ErrDiverged = fault.Evidence("diverged from the recording")

// A recording is the sessions of a ledger that a Host wrote.
type recording struct {
	reader *ledger.Reader

	mu       sync.Mutex // also guards the tapes
	tapes    []*tape    // in the order they began
	byID     map[Identity]*tape
	claimed  map[Identity]*tape // by the ids of the rerun
	spare    int                // no tape before this one is unclaimed
	diverged error              // the first time
}

// A tape is one recorded session. Where the host is not replaying it is nil,
// and expects nothing.
type tape struct {
	recording *recording
	id        Identity
	entries   []*chain.Entry
	claimed   bool

	calls    map[string][]*chain.Entry // not yet asked for, by turn
	records  []run.Record
	replayed int // records
	// values maps scrubbing tokens to what the rerun's requests hold in their
	// place, so that answers can be given back as the agent first saw them.
	values map[string]string
}

func openRecording(ctx context.Context, reader *ledger.Reader) (*recording, error) {
	status, err := reader.Status(ctx)
	if err != nil {
		return nil, err
	} else if status.Payloads == chain.PayloadsNone {
		return nil, fault.Refused("it retains no content to answer from")
	}
	r := &recording{reader: reader, byID: map[Identity]*tape{}, claimed: map[Identity]*tape{}}
	for e, err := range reader.Rows(ctx, ledger.Filter{}) {
		if err != nil {
			return nil, err
		}
		id := Identity{ID: e.SessionID, Tenant: e.TenantID}
		if r.byID[id] == nil && (e.Event == lockedEvent || strings.HasPrefix(e.Event, runlog.RecorderMark)) {
			r.byID[id] = &tape{recording: r, id: id, calls: map[string][]*chain.Entry{}, values: map[string]string{}}
			r.tapes = append(r.tapes, r.byID[id])
		}
		if t := r.byID[id]; t != nil && e.Kind == chain.KindCall {
			t.calls[e.TurnID] = append(t.calls[e.TurnID], e)
		} else if t != nil {
			t.entries = append(t.entries, e)
		}
	}
	return r, nil
}

// tape finds the recorded session with this id or, since ids are often random,
// the next one that no other has claimed.
func (r *recording) tape(ctx context.Context, id Identity) (*tape, error) {
	if r == nil {
		return nil, nil
	}
	id = Identity{ID: id.ID, Tenant: cmp.Or(id.Tenant, ledger.DefaultTenant)}
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.claimed[id]; t != nil {
		return t, nil
	}
	t := r.byID[id]
	for ; t == nil || t.claimed; r.spare++ {
		if r.spare == len(r.tapes) {
			return nil, r.diverge(id, "the recording has no session left for it")
		}
		t = r.tapes[r.spare]
	}
	stored, err := runlog.FromEntries(ctx, r.reader, t.entries)
	if err == nil && stored.Events > 0 {
		t.records, err = stored.Records()
	}
	if err != nil {
		return nil, fmt.Errorf("reading the recording: %w", err)
	}
	t.claimed, r.claimed[id] = true, t
	return t, nil
}

// diverge is called with the lock held.
func (r *recording) diverge(id Identity, format string, args ...any) error {
	err := fmt.Errorf("session %q %w: %s", id.ID, ErrDiverged, fmt.Sprintf(format, args...))
	r.diverged = cmp.Or(r.diverged, err)
	return err
}

func (r *recording) verdict() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.diverged != nil {
		return r.diverged
	}
	for _, t := range r.tapes {
		var left []int64
		for _, calls := range t.calls {
			for _, e := range calls {
				left = append(left, e.Seq)
			}
		}
		switch {
		case !t.claimed:
			return fmt.Errorf("session %q %w: it was not run again", t.id.ID, ErrDiverged)
		case len(left) > 0:
			return fmt.Errorf("session %q %w: the call of row %d was not made again", t.id.ID, ErrDiverged, slices.Min(left))
		case t.replayed < len(t.records):
			return fmt.Errorf("session %q %w: the run stopped before event %d", t.id.ID, ErrDiverged, t.replayed)
		}
	}
	return nil
}

func (t *tape) lock() (unlock func()) {
	t.recording.mu.Lock()
	return t.recording.mu.Unlock
}

// eventAt returns the recorded event with this number, as the agent first saw
// it, or nil. It is called with the lock held.
func (t *tape) eventAt(seq uint64) run.Event {
	if seq >= uint64(len(t.records)) {
		return nil
	}
	record := t.records[seq]
	if line, err := platonic.Encode(record); err == nil && len(t.values) > 0 {
		if restored, err := platonic.Decode(t.restore(line, true)); err == nil {
			return restored.Event
		}
	}
	return record.Event
}

func (t *tape) unexpected(seq uint64, what string) error {
	recorded := "nothing"
	if event := t.eventAt(seq); event != nil {
		recorded = event.Name()
	}
	return t.recording.diverge(t.id, "event %d is %s, but %s was recorded", seq, what, recorded)
}

// expect refuses an event other than the recorded one. A run that has diverged
// can still record its failure.
func (t *tape) expect(record run.Record) error {
	if t == nil {
		return nil
	}
	defer t.lock()()
	if record.Seq < uint64(len(t.records)) && t.records[record.Seq].Event.Name() == record.Event.Name() {
		return nil
	}
	err := t.unexpected(record.Seq, record.Event.Name())
	switch record.Event.(type) {
	case run.Failed, run.CredentialRevoked:
		return nil
	}
	return err
}

func (t *tape) passed(seq uint64) {
	if t != nil {
		defer t.lock()()
		t.replayed = int(seq) + 1
	}
}

func (t *tape) answer(seq uint64) (Answer, error) {
	defer t.lock()()
	switch e := t.eventAt(seq).(type) {
	case run.ApprovalGranted:
		return Answer{Approved: true, ActorID: e.ActorID}, nil
	case run.ApprovalDenied:
		return Answer{ActorID: e.ActorID, Reason: e.Reason}, nil
	case run.Failed: // nobody answered
		return Answer{}, errors.New(e.Reason)
	}
	return Answer{}, t.unexpected(seq, "an approver's answer")
}

func (t *tape) toolResult(seq uint64) (run.ToolResult, error) {
	defer t.lock()()
	switch e := t.eventAt(seq).(type) {
	case run.ToolFinished:
		return e.Result, nil
	case run.ToolFailed:
		return run.ToolResult{}, errors.New(e.Reason)
	}
	return run.ToolResult{}, t.unexpected(seq, "a tool's outcome")
}

type recordedCall struct {
	answer
	chunks []string
	halted bool
}

// take returns the recorded attempt of this turn that equals call, and uses it
// up. Calls that were concurrent may come in another order.
func (t *tape) take(ctx context.Context, call ledger.Call) (*recordedCall, error) {
	if t == nil {
		return nil, nil
	}
	reader := t.recording.reader
	request, edits, err := reader.Clean(ctx, call.Request)
	if err != nil {
		return nil, err
	}
	defer t.lock()()
	detail := "no call is left in that turn"
	for i, e := range t.calls[call.TurnID] {
		payload, err := reader.Payload(ctx, e)
		if err != nil {
			return nil, fmt.Errorf("row %d of the recording: %w", e.Seq, err)
		}
		payload = cmp.Or(payload, new(ledger.Payload))
		difference := differ(e, payload.Request, call, request)
		if difference == "" {
			t.calls[call.TurnID] = slices.Delete(t.calls[call.TurnID], i, i+1)
			t.learn(edits)
			return t.recordedCall(e, payload), nil
		}
		if i == 0 {
			detail = difference
		}
	}
	return nil, t.recording.diverge(t.id, "a %s call to %s in turn %q was not recorded: %s", call.CallClass, call.Model, call.TurnID, detail)
}

func differ(e *chain.Entry, recorded ledger.Request, call ledger.Call, request ledger.Request) string {
	was := []string{e.CallClass, e.StageID, e.Family, e.Transport, e.Model}
	if !slices.Equal(was, []string{call.CallClass, call.StageID, call.Family, call.Transport, call.Model}) {
		return fmt.Sprintf("row %d has the class, stage, family, transport and model %q", e.Seq, was)
	}
	if d := bytediff.First(recorded.Body, request.Body); d != nil && recorded.Fingerprint != request.Fingerprint {
		return fmt.Sprintf("its request differs from that of row %d at %s\n%s", e.Seq, d.Place(), strings.TrimSuffix(d.Diff("  "), "\n"))
	}
	return ""
}

func (t *tape) recordedCall(e *chain.Entry, payload *ledger.Payload) *recordedCall {
	var log streamLog
	_ = json.Unmarshal(payload.Metadata, &log) // an interrupted call has none
	c := &recordedCall{halted: log.Halted, answer: answer{outcome: e.Outcome, cacheHit: e.CacheHit, response: Response{
		Body: t.restore(payload.Response.Body, true), HTTPStatus: int(e.HTTPStatus), ServedModel: e.ServedModel, Usage: e.Usage, CostMicros: e.CostMicros,
	}}}
	for _, chunk := range cutAt(log.Text, log.ChunkEnds) {
		c.chunks = append(c.chunks, string(t.restore([]byte(chunk), false)))
	}
	if e.Outcome != chain.OutcomeOK {
		c.err = errors.New(cmp.Or(string(t.restore([]byte(payload.Response.Failure), false)), e.Outcome))
	}
	return c
}

func (t *tape) learn(edits []redact.Edit) {
	for _, edit := range edits {
		for _, span := range redact.FindTokens([]byte(edit.Replacement)) {
			t.values[edit.Replacement[span[0]:span[1]]] = edit.Value
		}
	}
}

func (t *tape) restore(text []byte, inJSON bool) (restored []byte) {
	done := 0
	for _, span := range redact.FindTokens(text) {
		value, known := t.values[string(text[span[0]:span[1]])]
		if !known {
			continue
		}
		if inJSON {
			quoted, _ := json.Marshal(value) // a string
			value = string(quoted[1 : len(quoted)-1])
		}
		restored, done = append(append(restored, text[done:span[0]]...), value...), span[1]
	}
	return append(restored, text[done:]...)
}
