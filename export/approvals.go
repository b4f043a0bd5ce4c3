package export

import (
	"bufio"
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"iter"
	"strings"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/runlog"
	"github.com/ledgerctl/ledgerctl/internal/sheet"
	"github.com/ledgerctl/ledgerctl/ledger"
	"github.com/ledgerctl/ledgerctl/replay/run"
)

var approvalsHeader = sheet.Header("seq", "time", "sessionId", "decision", "actor", "tool", "effect", "callId", "reason", "withheld")

// The columns of approvals.csv.
const (
	columnSeq = iota
	columnTime
	columnSession
	columnDecision
	columnActor
	columnTool
	columnEffect
	columnCall
	columnReason
	columnWithheld
	approvalColumns
)

const maxCellSize = 2000

// decisions maps the events that can decide on a tool call to their decision.
// A policy's event has a line only if it denies, which its row does not show.
var decisions = map[string]string{
	run.ApprovalGranted{}.Name(): "granted",
	run.ApprovalDenied{}.Name():  "denied",
	run.PolicyEvaluated{}.Name(): policyDenied,
}

const policyDenied = "policy-denied"

func mayDecide(r *chain.Row) bool { return r.Kind == chain.KindEvent && decisions[r.Event] != "" }

// An opened row has its payload, or the reason why not.
type opened struct {
	entry   *chain.Entry
	payload *ledger.Payload
	err     error
}

// openedRows is a [runlog.Source] of the few rows that one decision needs.
type openedRows []opened

func (o openedRows) Rows(context.Context, ledger.Filter) iter.Seq2[*chain.Entry, error] {
	return each(o.entries())
}

func (o openedRows) entries() (list []*chain.Entry) {
	for _, row := range o {
		list = append(list, row.entry)
	}
	return list
}

func (o openedRows) Payload(_ context.Context, e *chain.Entry) (*ledger.Payload, error) {
	for _, row := range o {
		if row.entry == e {
			return row.payload, row.err
		}
	}
	return nil, ledger.ErrNotFound
}

// An approvalFinder reads decisions from a stream of events. It keeps only each
// session's tool call that still awaits one.
type approvalFinder struct {
	proposed    map[string]opened
	withReasons bool // free text, which only full payloads disclose
}

// next takes a row of the period, and returns its line, if it has one.
func (a *approvalFinder) next(ctx context.Context, e *chain.Entry, open func() (*ledger.Payload, error)) ([]byte, error) {
	proposes := e.Event == run.ToolCallProposed{}.Name()
	if e.Kind != chain.KindEvent || !proposes && !mayDecide(&e.Row) {
		if e.Event == (run.ToolStarted{}).Name() {
			delete(a.proposed, e.SessionID)
		}
		return nil, nil
	}
	payload, err := open()
	if _, withheld := errors.AsType[*ledger.WithheldError](err); err != nil && !withheld {
		return nil, err
	}
	rows := openedRows{{detach(e), payload, err}}
	if proposes {
		if a.proposed == nil {
			a.proposed = map[string]opened{}
		}
		a.proposed[e.SessionID] = rows[0]
		return nil, nil
	}
	if proposal, ok := a.proposed[e.SessionID]; ok {
		rows = openedRows{proposal, rows[0]}
	}
	events, err := runlog.FromEntries(ctx, rows, rows.entries())
	if err != nil {
		return nil, err
	}
	approvals := events.Approvals()
	if len(approvals) == 0 {
		return nil, nil
	}
	delete(a.proposed, e.SessionID)
	found, line := approvals[0], approvalStart(&e.Row)
	if !a.withReasons {
		found.Reason = ""
	}
	for _, text := range []string{found.Actor, found.Tool, found.Effect, found.CallID, found.Reason, string(found.Withheld)} {
		if len(text) > maxCellSize {
			text = strings.ToValidUTF8(text[:maxCellSize], "") + "…"
		}
		line = line.Text(text)
	}
	return line.End(), nil
}

// approvalStart is the part of a decision's line that its row alone gives.
func approvalStart(r *chain.Row) sheet.Line {
	return appendTime(sheet.Line{}.Number(r.Seq), r.Time()).Text(r.SessionID, decisions[r.Event])
}

// noteApproval counts a row's line of approvals.csv. It reports whether the line
// is well formed, and agrees with what the rows say of the payload.
func (f *facts) noteApproval(r *chain.Row, line []byte) bool {
	cells, err := csv.NewReader(bytes.NewReader(line)).Read()
	if err != nil || len(cells) != approvalColumns || !bytes.Equal(approvalStart(r).Text(cells[columnActor:]...).End(), line) {
		return false
	}
	f.approvals.add(cells)
	f.summary.Approvals[cells[columnDecision]]++
	if d := f.disclosure(r); d.By != 0 {
		return cells[columnWithheld] == d.State && cells[columnActor] == ""
	}
	return cells[columnWithheld] != stateErased && cells[columnWithheld] != stateRestricted
}

func (x *exporter) writeApprovals(ctx context.Context, w *bufio.Writer) error {
	if _, err := w.Write(approvalsHeader); err != nil || x.decisionRows == 0 {
		return err
	}
	finder := approvalFinder{withReasons: x.scope.Payloads == PayloadsFull}
	for e, err := range x.sameRows(ctx) {
		var line []byte
		if err == nil && x.scope.inPeriod(&e.Row) {
			line, err = finder.next(ctx, e, func() (*ledger.Payload, error) { return x.open(ctx, e) })
		}
		if err != nil {
			return err
		}
		if line != nil && !x.noteApproval(&e.Row, line) {
			return rowProblem(chain.ClassMalformed, e.Seq, fileApprovals, "the decision cannot be written as a line")
		}
		if _, err := w.Write(line); err != nil {
			return err
		}
	}
	return nil
}
