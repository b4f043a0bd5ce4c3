package client

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/access"
	"github.com/ledgerctl/ledgerctl/internal/api"
	"github.com/ledgerctl/ledgerctl/internal/recordjson"
	"github.com/ledgerctl/ledgerctl/ledger"
)

// AppendAll stores records in one commit. Each acknowledgement is proven to be
// of a row with that record's identity, under a signed checkpoint.
func (c *Client) AppendAll(ctx context.Context, records ...ledger.Record) ([]ledger.Ack, error) {
	return c.append(ctx, records, false)
}

// Check answers as AppendAll would, and stores nothing.
func (c *Client) Check(ctx context.Context, records ...ledger.Record) ([]ledger.Ack, error) {
	return c.append(ctx, records, true)
}

func (c *Client) append(ctx context.Context, records []ledger.Record, dryRun bool) ([]ledger.Ack, error) {
	if _, err := c.known(ctx); err != nil || len(records) == 0 {
		return nil, err
	}
	r := request{method: http.MethodPost, path: "/v1/records", repeatable: true}
	if dryRun {
		r.query = url.Values{"dryRun": {"true"}}
	}
	for i, record := range records {
		line, err := recordjson.Marshal(record)
		if err != nil {
			return nil, &ledger.RecordError{Index: i, Err: err}
		}
		r.body = append(append(r.body, line...), '\n')
	}
	r, since := c.proving(r)
	var result api.Appended
	err := c.json(ctx, r, &result)
	if f, ok := errors.AsType[*api.Failure](err); ok && f.Index != nil && 0 <= *f.Index && *f.Index < len(records) {
		return nil, &ledger.RecordError{Index: *f.Index, Err: err}
	} else if err != nil {
		return nil, err
	} else if len(result.Acks) != len(records) {
		return nil, c.lied("it acknowledged %d of %d records", len(result.Acks), len(records))
	}
	var seqs []int64
	var stored []int
	for i, ack := range result.Acks {
		if !dryRun || ack.Seq != 0 {
			seqs, stored = append(seqs, ack.Seq), append(stored, i)
		}
	}
	entries, _, err := c.check(ctx, result.Evidence, since, seqs)
	if err != nil {
		return nil, err
	}
	for n, i := range stored {
		if ack, e := result.Acks[i], entries[n]; e.Hash != ack.Hash || !identifies(records[i], e, ack) {
			return nil, c.lied("row %d is not the record that it acknowledges", ack.Seq)
		}
	}
	return result.Acks, nil
}

func identifies(record ledger.Record, e *chain.Entry, ack ledger.Ack) bool {
	switch r := record.(type) {
	case *ledger.Call:
		return identifies(*r, e, ack)
	case *ledger.Event:
		return identifies(*r, e, ack)
	case ledger.Call:
		return e.Kind == chain.KindCall && e.TenantID == cmp.Or(r.TenantID, ledger.DefaultTenant) && e.SessionID == r.SessionID &&
			e.TurnID == r.TurnID && e.StageID == cmp.Or(r.StageID, ledger.StageUnstaged) && e.SeqWithinTurn == r.SeqWithinTurn &&
			(ack.Erased || e.Model == r.Model)
	case ledger.Event:
		return e.Kind == chain.KindEvent && e.TenantID == cmp.Or(r.TenantID, ledger.DefaultTenant) && e.SessionID == r.SessionID &&
			e.EventSeq == r.Number && (ack.Erased || e.Event == r.Name)
	}
	return false
}

// The server names the token as the actor, whatever the caller says.
func reason(why ledger.Reason) api.Reason { return api.Reason{Code: why.Code, Text: why.Text} }

func target(scope ledger.Scope) api.Target {
	return api.Target{Tenant: api.Name(cmp.Or(scope.Tenant, ledger.DefaultTenant)), Subject: api.Name(scope.Subject), Session: api.Name(scope.Session)}
}

func scoped(scope ledger.Scope, why ledger.Reason) api.Scoped {
	return api.Scoped{Target: target(scope), Reason: reason(why)}
}

// inScope reports whether e is a row of that kind about that scope, as far as a
// row can tell: it never names a subject.
func inScope(e *chain.Entry, kind chain.Kind, scope ledger.Scope) bool {
	return e.Kind == kind && e.TenantID == cmp.Or(scope.Tenant, ledger.DefaultTenant) && e.SessionID == scope.Session &&
		(e.Scope == chain.ScopeSubject) == (scope.Subject != "")
}

// PlanErasure is the server's word on what Erase would do.
func (c *Client) PlanErasure(ctx context.Context, scope ledger.Scope) (plan ledger.Plan, err error) {
	if _, err = c.known(ctx); err == nil {
		err = c.json(ctx, post("/v1/erasures/plan", scoped(scope, ledger.Reason{})), &plan)
	}
	return plan, err
}

// Erase erases a scope, and verifies the receipt.
func (c *Client) Erase(ctx context.Context, scope ledger.Scope, why ledger.Reason) (*ledger.Erasure, error) {
	before, err := c.known(ctx)
	if err != nil {
		return nil, err
	}
	var erasure ledger.Erasure
	err = c.json(ctx, post("/v1/erasures", scoped(scope, why)), &erasure)
	if deferred, ok := errors.AsType[*ledger.DeferredError](err); ok {
		err = cmp.Or(c.checkNew(ctx, deferred.Request, before, chain.KindDeferral, scope), err)
	} else if err == nil {
		err = c.checkReceipt(&erasure, before, func(e *chain.Entry) bool { return inScope(e, chain.KindErasure, scope) })
	}
	if err != nil {
		return nil, err
	}
	return &erasure, nil
}

func (c *Client) checkNew(ctx context.Context, seq, before int64, kind chain.Kind, scope ledger.Scope) error {
	e, err := c.Entry(ctx, seq)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && (seq < before || !inScope(e, kind, scope)) {
		return c.lied("row %d does not record the request", seq)
	}
	return err
}

func (c *Client) checkReceipt(erasure *ledger.Erasure, before int64, wanted func(*chain.Entry) bool) error {
	if erasure == nil {
		return c.lied("an erasure came without its receipt")
	}
	return c.checkProof([]byte(erasure.Receipt), func(v *chain.Verdict) bool {
		payloads := int64(0)
		for _, e := range v.Entries {
			if payloads += e.Count; e.Seq < before || e.TenantID != erasure.Tenant || !wanted(e) {
				return false
			}
		}
		return v.Evidence == "receipt" && hasSeqs(v.Entries, erasure.Rows...) && payloads == erasure.Payloads
	})
}

func (c *Client) erasures(ctx context.Context, r request, wanted func(*chain.Entry) bool) ([]*ledger.Erasure, error) {
	before, err := c.known(ctx)
	var result api.Erasures
	if err == nil {
		err = c.json(ctx, r, &result)
	}
	for _, erasure := range result.Erasures {
		err = cmp.Or(err, c.checkReceipt(erasure, before, wanted))
	}
	if err != nil {
		return nil, err
	}
	return result.Erasures, nil
}

// Expire erases what is due, and verifies each receipt.
func (c *Client) Expire(ctx context.Context, why ledger.Reason) ([]*ledger.Erasure, error) {
	return c.erasures(ctx, post("/v1/erasures/expire", reason(why)), func(*chain.Entry) bool { return true })
}

// Reapply repeats the erasure of a receipt. It returns nil if the server says
// that nothing was left.
func (c *Client) Reapply(ctx context.Context, receipt []byte, why ledger.Reason) (*ledger.Erasure, error) {
	// The server judges whose receipt it is. Here it only says what to expect.
	original, err := chain.VerifyProof(receipt, chain.Options{Self: true})
	if err != nil {
		return nil, err
	}
	repeats := func(e *chain.Entry) bool {
		for id := range e.DataKeys.All {
			if !slices.ContainsFunc(original.Entries, func(o *chain.Entry) bool { return o.TenantID == e.TenantID && o.DataKeys.Contains(id) }) {
				return false
			}
		}
		return true
	}
	done, err := c.erasures(ctx, post("/v1/erasures/reapply", api.Reapply{Receipt: string(receipt), Reason: reason(why)}), repeats)
	if len(done) == 0 {
		return nil, err
	}
	return done[0], nil
}

// administer asks for a change that appends one row, and checks that row.
func (c *Client) administer(ctx context.Context, r request, wanted func(*chain.Entry) bool) (*chain.Entry, error) {
	before, err := c.known(ctx)
	if err != nil {
		return nil, err
	}
	_, entries, err := c.rows(ctx, r)
	if err != nil {
		return nil, err
	} else if len(entries) != 1 || entries[0].Seq < before || !wanted(entries[0]) {
		return nil, c.lied("the row that it returned does not record the request")
	}
	return entries[0], nil
}

// Hold forbids erasing a scope.
func (c *Client) Hold(ctx context.Context, scope ledger.Scope, why ledger.Reason) (*chain.Entry, error) {
	return c.administer(ctx, post("/v1/holds", scoped(scope, why)), func(e *chain.Entry) bool { return inScope(e, chain.KindHold, scope) })
}

// Restrict hides the payloads of a scope.
func (c *Client) Restrict(ctx context.Context, scope ledger.Scope, why ledger.Reason) (*chain.Entry, error) {
	return c.administer(ctx, post("/v1/restrictions", scoped(scope, why)), func(e *chain.Entry) bool { return inScope(e, chain.KindRestriction, scope) })
}

// Release ends a hold or a restriction.
func (c *Client) Release(ctx context.Context, seq int64, why ledger.Reason) (*chain.Entry, error) {
	return c.administer(ctx, post("/v1/releases", api.Release{Seq: seq, Reason: reason(why)}), func(e *chain.Entry) bool {
		return e.Kind == chain.KindRelease && e.Refers == seq
	})
}

// SetRetention replaces a tenant's retention.
func (c *Client) SetRetention(ctx context.Context, tenant string, r ledger.Retention, why ledger.Reason) (*chain.Entry, error) {
	return c.administer(ctx, post("/v1/retention", api.Retention{Tenant: api.Name(cmp.Or(tenant, ledger.DefaultTenant)), Retention: r, Reason: reason(why)}), func(e *chain.Entry) bool {
		return inScope(e, chain.KindRetention, ledger.Scope{Tenant: tenant}) && e.FloorDays == r.FloorDays && e.CeilingDays == r.CeilingDays
	})
}

// SetScrubbing changes what later writes scrub.
func (c *Client) SetScrubbing(ctx context.Context, level string, policy []byte, why ledger.Reason) (*chain.Entry, error) {
	return c.administer(ctx, post("/v1/policy", api.Policy{Scrub: level, Policy: policy, Code: why.Code}), func(e *chain.Entry) bool {
		return e.Kind == chain.KindPolicy && e.Scrub == level && (e.Payload != nil) == (len(policy) > 0)
	})
}

// Find searches a tenant's payloads. It checks that the search was recorded;
// what was found is the server's word.
func (c *Client) Find(ctx context.Context, tenant, text string, why ledger.Reason) (*ledger.Findings, error) {
	var found ledger.Findings
	before, err := c.known(ctx)
	if err == nil {
		err = c.json(ctx, post("/v1/searches", api.Search{Tenant: api.Name(tenant), Sought: text, Reason: reason(why)}), &found)
	}
	if err == nil {
		err = c.checkNew(ctx, found.Row, before, chain.KindAccess, ledger.Scope{Tenant: tenant})
	}
	if err != nil {
		return nil, err
	}
	return &found, nil
}

// Tokens manages the server's tokens.
type Tokens struct{ *Client }

// Create issues a token.
func (t Tokens) Create(ctx context.Context, want access.Token) (issued access.Issued, err error) {
	if _, err = t.known(ctx); err == nil {
		err = t.json(ctx, post("/v1/tokens", api.NewToken{
			Role: want.Role, Tenants: want.Tenants, AllTenants: want.AllTenants, Name: want.Name, ExpiresAt: want.ExpiresAt,
		}), &issued)
	}
	return issued, err
}

// List returns every token.
func (t Tokens) List(ctx context.Context) ([]access.Token, error) {
	var list api.Tokens
	_, err := t.known(ctx)
	if err == nil {
		err = t.json(ctx, get("/v1/tokens", nil), &list)
	}
	return list.Tokens, err
}

// Revoke ends a token.
func (t Tokens) Revoke(ctx context.Context, id string) (token access.Token, err error) {
	if _, err = t.known(ctx); err == nil {
		err = t.json(ctx, request{method: http.MethodDelete, path: "/v1/tokens/" + url.PathEscape(id), repeatable: true}, &token)
	}
	return token, err
}
