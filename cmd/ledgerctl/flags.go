package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/home"
	"github.com/ledgerctl/ledgerctl/internal/recordjson"
	"github.com/ledgerctl/ledgerctl/internal/trustfile"
	"github.com/ledgerctl/ledgerctl/ledger"
)

// choiceFlag adds a flag whose values the shell can complete.
func choiceFlag(cmd *cobra.Command, into *string, name, value, usage string, choices ...string) {
	cmd.Flags().StringVar(into, name, value, usage+": "+strings.Join(choices, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func parseSeq(arg string) (int64, error) {
	seq, err := strconv.ParseInt(arg, 10, 64)
	if err != nil || seq < 0 {
		return 0, fault.Refused("%q is not a row's number", arg)
	}
	return seq, nil
}

// readEvidence reads a signed file byte for byte.
func readEvidence(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fault.Refused("%w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, chain.MaxProofSize+1))
	if err != nil {
		return nil, fault.Refused("%w", err)
	}
	return data, nil
}

// readCheckpoint reads a checkpoint, or takes that of a proof or receipt.
func readCheckpoint(path string) ([]byte, error) {
	data, err := readEvidence(path)
	if proof, notProof := chain.ParseProof(data); notProof == nil {
		return proof.Checkpoint, nil
	}
	return data, err
}

// trustFlags say whom a verifying command believes.
type trustFlags struct {
	keys []string
	file string
	self bool
}

func (t *trustFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&t.keys, "key", nil, "trust this `VKEY`, or a file of them; repeatable (default: the keys that init and rotate remembered)")
	cmd.Flags().StringVar(&t.file, "trust", "", "a trust `file`: keys, revocations, witnesses, timestamp roots")
	cmd.Flags().BoolVar(&t.self, "self", false, "take the key from the evidence itself, which checks consistency but not who signed")
}

// given reports whether the user named any trust, or waived it.
func (t *trustFlags) given() bool { return len(t.keys) > 0 || t.file != "" || t.self }

// options may hold no key, if none is remembered: see explain.
func (t *trustFlags) options() (options chain.Options, err error) {
	options.Self, options.Now = t.self, time.Now()
	if key := strings.TrimSpace(os.Getenv("LEDGERCTL_KEY")); key != "" && !t.given() {
		t.keys = []string{key}
	}
	if !t.given() {
		options.Trust.Keys, err = home.Keys()
		return options, err
	}
	if t.file != "" {
		if options.Trust, err = trustfile.Read(t.file); err != nil {
			return options, err
		}
	}
	for _, arg := range t.keys {
		keys, err := trustfile.Keys(arg)
		if err != nil {
			return options, err
		}
		options.Trust.Keys = append(options.Trust.Keys, keys...)
	}
	return options, nil
}

var errNoKey = fault.Refused(`no trusted key for this evidence: trust must come from outside it.
Pass --key with the public key that its owner gave you (they get it from 'ledgerctl key'),
or --self to check only that the evidence agrees with itself`)

// explain turns "nobody said whom to trust" into a request for a key. That is
// so when no key was given and none is remembered under the evidence's origin.
func (t *trustFlags) explain(options chain.Options, verdict *chain.Verdict, err error) (*chain.Verdict, error) {
	if errors.Is(err, chain.ErrNoTrust) {
		return nil, errNoKey
	}
	if t.given() || verdict == nil || verdict.OK || verdict.Problems[0].Class != chain.ClassUntrusted {
		return verdict, err
	}
	for _, key := range options.Trust.Keys {
		if slices.ContainsFunc(verdict.Keys, func(p chain.KeyPeriod) bool { return p.Key.Name() == key.Name() }) {
			return verdict, err
		}
	}
	return nil, errNoKey
}

// reasonFlags say who does something administrative, and why.
type reasonFlags struct{ ledger.Reason }

func (r *reasonFlags) register(cmd *cobra.Command, code string) {
	cmd.Flags().StringVar(&r.Text, "reason", "", "why; kept as an erasable payload, scrubbed of personal data")
	cmd.Flags().StringVar(&r.Code, "reason-code", code, "a short `id` for the reason, kept in the row for good")
	cmd.Flags().StringVar(&r.Actor, "actor", "", "the operator's `id`, kept in the row for good (default: $LEDGERCTL_ACTOR, or the login name)")
}

func (r *reasonFlags) reason() ledger.Reason {
	why, login := r.Reason, ""
	if u, err := user.Current(); err == nil {
		login, _, _ = strings.Cut(u.Username, "@") // an e-mail address may not enter a row
	}
	why.Actor = cmp.Or(why.Actor, os.Getenv("LEDGERCTL_ACTOR"), login, "operator")
	return why
}

// filterFlags select rows.
type filterFlags struct {
	ledger.Filter
	from, to string
}

func (f *filterFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Tenant, "tenant", "", "only this tenant")
	flags.StringVar(&f.Session, "session", "", "only this session (of --tenant, or the default tenant)")
	flags.StringVar(&f.Subject, "subject", "", "only this subject (of --tenant, or the default tenant); needs the keystore")
	flags.StringVar((*string)(&f.Kind), "kind", "", "only this kind of row, such as call, event or erasure")
	flags.StringVar(&f.Model, "model", "", "only this requested model")
	flags.StringVar(&f.Family, "family", "", "only this provider family")
	choiceFlag(cmd, &f.Stage, "stage", "", "only this stage", ledger.StageAnchorPlan, ledger.StageToolLoop, ledger.StageSynthesize, ledger.StagePostTurn, ledger.StageUnstaged)
	choiceFlag(cmd, &f.Class, "class", "", "only this call class", ledger.ClassUtility, ledger.ClassReasoning, ledger.ClassConverse, ledger.ClassSynthesize, ledger.ClassUnclassified)
	choiceFlag(cmd, &f.Outcome, "outcome", "", "only this outcome", chain.OutcomeOK, chain.OutcomeError, chain.OutcomeCancelled, chain.OutcomeInterrupted)
	flags.StringVar(&f.from, "from", "", "only what happened from this `date` or time on (UTC unless it has a zone)")
	flags.StringVar(&f.to, "to", "", "only what happened up to the end of this `date`, or before this time")
}

func (f *filterFlags) filter() (filter ledger.Filter, err error) {
	filter = f.Filter
	if filter.Kind != "" && !slices.Contains(chain.Kinds(), filter.Kind) {
		return filter, fault.Refused("--kind %q is not one of %v", filter.Kind, chain.Kinds())
	}
	filter.Since, filter.Until, err = parsePeriod(f.from, f.to)
	return filter, err
}

// parsePeriod reads --from and --to. A date as --to includes its day, so the
// end returned is always excluded.
func parsePeriod(from, to string) (start, end time.Time, err error) {
	if from != "" {
		if start, err = recordjson.ParseTime(from); err != nil {
			return start, end, fault.Refused("--from: %w", err)
		}
	}
	if to == "" {
		return start, end, nil
	}
	if end, err = recordjson.ParseTime(to); err != nil {
		return start, end, fault.Refused("--to: %w", err)
	}
	if len(strings.TrimSpace(to)) == len(time.DateOnly) {
		end = end.AddDate(0, 0, 1)
	}
	if !start.Before(end) {
		err = fault.Refused("the period is reversed: --from %s is not before the end of --to %s", from, to)
	}
	return start, end, err
}
