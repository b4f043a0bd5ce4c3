package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/internal/anchor"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/trustfile"
)

func init() { register(groupOperate, newTrustCommand) }

type trustFileFlags struct {
	base                      trustFlags
	origins                   []string
	revoked, witnesses, roots []string
	quorum                    int
	maxAge                    string
	out                       outFlag
}

func newTrustCommand() *cobra.Command {
	var f trustFileFlags
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Write a trust file to hand to an auditor",
		Long: `Write what a verifier should trust: keys, revocations, witnesses and their
quorum, timestamp roots, and the greatest age of the newest anchor. It holds no
secret. Hand it over by another route than the evidence, for "verify --trust".

It never reads a ledger. The keys come from --key or --trust, or else are those
that init and rotate remembered on this machine.`,
		Example: `  ledgerctl trust --key L.pub --witness "$(cat witness.pub)" --max-age 24h --out L.trust
  ledgerctl trust --origin example.com/agents --tsa-root tsa-root.pem --out L.trust
  ledgerctl trust --trust L.trust --revoke 1f3a9c07@2026-03-01T09:30:00Z --out L.trust`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			trust, err := f.build(cmd)
			if err != nil {
				return err
			}
			if len(trust.Revocations) > 0 && len(trust.Witnesses)+len(trust.TimestampRoots) == 0 {
				notef(cmd, "warning: with no witness or timestamp root to date them, no row of a revoked key will verify")
			}
			text := trustfile.Marshal(trust)
			return f.out.emit(cmd, text, struct {
				Keys  []attest.Key `json:"keys"`
				Trust string       `json:"trust"`
			}{trust.Keys, string(text)})
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.base.keys, "key", nil, "trust this `VKEY`, or a file of them; repeatable")
	flags.StringVar(&f.base.file, "trust", "", "add to what this trust `file` says")
	flags.StringArrayVar(&f.origins, "origin", nil, "keep only the keys of the ledger with this `name`; repeatable")
	flags.StringArrayVar(&f.revoked, "revoke", nil, "`KEY@TIME`: this key (a VKEY, or a trusted key's id) may be stolen from that time on; repeatable")
	flags.StringArrayVar(&f.witnesses, "witness", nil, "trust the witness with this `VKEY`; repeatable")
	flags.IntVar(&f.quorum, "quorum", 0, "how many witnesses must have cosigned (default: more than half)")
	flags.StringArrayVar(&f.roots, "tsa-root", nil, "trust timestamps that chain to a certificate in this `file`; repeatable")
	flags.StringVar(&f.maxAge, "max-age", "", "fail if the newest anchor is older than this `age`, such as 90m, 24h or 7d")
	f.out.register(cmd)
	return cmd
}

func (f *trustFileFlags) build(cmd *cobra.Command) (trust attest.Trust, err error) {
	options, err := f.base.options()
	if err != nil {
		return trust, err
	}
	trust = options.Trust
	if len(f.origins) > 0 {
		trust.Keys = slices.DeleteFunc(trust.Keys, func(k attest.Key) bool { return !slices.Contains(f.origins, k.Name()) })
	}
	if len(trust.Keys) == 0 {
		return trust, fault.Refused("no key to trust: give --key with the public key saved at init, and check any --origin")
	}
	for _, spec := range f.revoked {
		revocation, err := trustfile.ParseRevocationFlag(spec, trust.Keys)
		if err != nil {
			return trust, err
		}
		trust.Revocations = append(trust.Revocations, revocation)
	}
	for _, spec := range f.witnesses {
		if vkey, _ := anchor.SplitWitness(spec); !slices.Contains(trust.Witnesses, vkey) {
			trust.Witnesses = append(trust.Witnesses, vkey)
		}
	}
	if cmd.Flags().Changed("quorum") {
		trust.Quorum = f.quorum
	} else if len(f.witnesses) > 0 {
		trust.Quorum = max(trust.Quorum, len(trust.Witnesses)/2+1)
	}
	roots, err := readRoots(f.roots)
	if err != nil {
		return trust, err
	}
	for _, root := range roots {
		if !slices.ContainsFunc(trust.TimestampRoots, root.Equal) {
			trust.TimestampRoots = append(trust.TimestampRoots, root)
		}
	}
	if f.maxAge != "" {
		if trust.MaxAge, err = trustfile.ParseAge(f.maxAge); err != nil {
			return trust, err
		}
	}
	return trust, trustfile.Check(trust)
}
