package viewer

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/access"
	"github.com/ledgerctl/ledgerctl/ledger"
)

// Verification uses every core, so the pause after it grows with its length.
const (
	leastPause    = 15 * time.Minute
	pauseFactor   = 50
	requestFactor = 4 // when a visitor asks for it
	retryPause    = time.Minute
)

// A check is the latest verification of the whole ledger.
type check struct {
	// At is when it began, and zero until one has reached a verdict.
	At     time.Time
	Passed bool
	// OwnKey means that the keys came from the ledger itself.
	OwnKey  bool
	Running bool
	// Stalled means that a later attempt could not run.
	Stalled bool

	// These tell of every tenant's rows.
	Verdict *chain.Verdict
	Reason  string // why it is stalled
	Percent int64  // of a running one
}

// Label and Tone sum up a check. Only one against an outside key is "verified".
func (c check) Label() string {
	switch {
	case c.At.IsZero():
		return "Not verified yet"
	case !c.Passed:
		return "Verification failed"
	case c.Stalled:
		return "Verification is out of date"
	case c.OwnKey:
		return "Consistent with its own key"
	}
	return "Verified"
}

func (c check) Tone() string {
	switch {
	case c.At.IsZero() || c.Passed && c.Stalled:
		return "warn"
	case !c.Passed:
		return "bad"
	case c.OwnKey:
		return "info"
	}
	return "good"
}

type verifier struct {
	requested chan struct{}

	mu      sync.Mutex
	check   check
	trusted []attest.Key
}

func newVerifier() *verifier { return &verifier{requested: make(chan struct{}, 1)} }

func (v *verifier) update(change func(*check)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.check)
}

// request asks for the next check to come early.
func (v *verifier) request() {
	select {
	case v.requested <- struct{}{}:
	default:
	}
}

// latest returns as much of the check as who may see.
func (v *verifier) latest(who access.Principal) check {
	v.mu.Lock()
	defer v.mu.Unlock()
	c := v.check
	c.Running = c.Running || len(v.requested) > 0
	if !who.AllTenants {
		c.Verdict, c.Reason, c.Percent = nil, "", 0
	}
	return c
}

// rowOptions check one row's signature and inclusion. They ask for no witness,
// which a new row cannot have yet.
func (v *verifier) rowOptions() chain.Options {
	v.mu.Lock()
	defer v.mu.Unlock()
	return chain.Options{Trust: attest.Trust{Keys: v.trusted}, Self: len(v.trusted) == 0}
}

func (v *verifier) run(ctx context.Context, l *ledger.Ledger, options ledger.VerifyOptions) {
	for ctx.Err() == nil {
		began := time.Now()
		pause := leastPause
		if !v.verify(ctx, l, options) {
			pause = retryPause
		}
		took := time.Since(began)
		select {
		case <-ctx.Done():
		case <-time.After(requestFactor * took):
		}
		select {
		case <-ctx.Done():
		case <-v.requested:
		case <-time.After(max(pause, pauseFactor*took)):
		}
	}
}

// verify reports whether it reached a verdict.
func (v *verifier) verify(ctx context.Context, l *ledger.Ledger, options ledger.VerifyOptions) bool {
	v.mu.Lock()
	v.trusted, v.check.Running, v.check.Percent = options.Trust.Keys, true, 0
	v.mu.Unlock()

	began := time.Now()
	options.Self, options.Quick = len(options.Trust.Keys) == 0, false
	options.Progress = func(done, total int64) {
		v.update(func(c *check) { c.Percent = 100 * done / max(total, 1) })
	}
	verdict, err := l.Verify(ctx, options)
	if err != nil && ctx.Err() == nil {
		slog.Error("the ledger did not verify", "error", err)
	}
	if err != nil && !errors.Is(err, chain.ErrEvidence) {
		v.update(func(c *check) { c.Running, c.Stalled, c.Reason = false, true, err.Error() })
		return false
	}
	if verdict == nil {
		verdict = &chain.Verdict{Problems: []*chain.Problem{{Class: chain.ClassMalformed, Detail: err.Error()}}}
	}
	// The page shows neither, and they grow with the ledger.
	verdict.Erased, verdict.Anchored = nil, nil
	v.update(func(c *check) { *c = check{At: began, Passed: err == nil, OwnKey: options.Self, Verdict: verdict} })
	return true
}

func (v *visit) verification() error {
	page := struct {
		check
		Whole     bool
		Keys      []chain.KeyPeriod // the newest first
		Uncovered int64
	}{check: v.verifier.latest(v.who), Whole: v.who.AllTenants}
	// The verdict matters most when the ledger cannot be read.
	if status, err := v.ledger.Status(v.ctx()); err == nil {
		page.Keys = slices.Clone(status.Keys)
		slices.Reverse(page.Keys)
		if page.Verdict != nil {
			page.Uncovered = status.Size - page.Verdict.Size
		}
	}
	if page.Running {
		v.w.Header().Set("Refresh", "3")
	}
	v.render(http.StatusOK, "verification", "Verification", page)
	return nil
}

func (v *visit) verifyAgain() error {
	if err := v.who.NeedAllTenants(); err != nil {
		return err
	}
	v.verifier.request()
	http.Redirect(v.w, v.r, link("verification"), http.StatusSeeOther)
	return nil
}
