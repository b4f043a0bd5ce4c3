package main

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/export"
	"github.com/ledgerctl/ledgerctl/internal/client"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func init() {
	served := scheme{
		source: openServedSource,
		writer: func(cmd *cobra.Command, url string) (writer, error) { return openClient(cmd, url) },
		viewer: func(cmd *cobra.Command, url string) (viewer, error) { return openClient(cmd, url) },
	}
	schemes["http"], schemes["https"] = served, served
	bundleTrust = func(cmd *cobra.Command) (chain.Options, error) {
		trust := serverTrust(cmd)
		options, err := keysOnly(&trust)
		if err == nil && !options.Self && len(options.Trust.Keys) == 0 {
			err = errNoServerKey
		}
		return options, err
	}
	fetchBundle = func(cmd *cobra.Command, url string, request export.Request, zip io.Writer) error {
		return with(cmd, url, openClient, func(ctx context.Context, c *client.Client) error { return c.Export(ctx, request, zip) })
	}
}

func isServer(arg string) bool {
	return strings.HasPrefix(arg, "http://") || strings.HasPrefix(arg, "https://")
}

// openServedSource checks every row as it comes, since a server could answer a
// second reading differently. The exceptions verify what they read themselves,
// and must see any damage to name it.
func openServedSource(cmd *cobra.Command, url string) (ledger.Source, error) {
	c, err := openClient(cmd, url)
	if err != nil {
		return nil, err
	}
	return c.Source(cmd.Context(), !slices.Contains([]string{"verify", "copy", "monitor"}, cmd.Name()))
}

var errNoServerKey = fault.Refused(`no trusted key for this server: trust must come from outside it.
Set $LEDGERCTL_KEY to the public key that its operator gave you, or to a file that holds it`)

// serverTrust is whom a server's answers are checked against: the command's own
// --key, --trust or --self, or $LEDGERCTL_KEY, or the remembered keys.
func serverTrust(cmd *cobra.Command) (trust trustFlags) {
	// A command without these flags leaves them empty.
	trust.keys, _ = cmd.Flags().GetStringArray("key")
	trust.file, _ = cmd.Flags().GetString("trust")
	trust.self, _ = cmd.Flags().GetBool("self")
	if key := strings.TrimSpace(os.Getenv("LEDGERCTL_KEY")); key != "" && !trust.given() {
		trust.keys = []string{key}
	}
	// These two are how one first learns a key, and say that they vouch for nothing.
	if name := cmd.Name(); !trust.given() && (name == "key" || name == "status") {
		trust.self = true
	}
	return trust
}

// keysOnly drops what needs anchors, which fresh rows do not have yet.
func keysOnly(trust *trustFlags) (chain.Options, error) {
	options, err := trust.options()
	return chain.Options{Self: options.Self, Trust: attest.Trust{Keys: options.Trust.Keys}}, err
}

func openClient(cmd *cobra.Command, url string) (*client.Client, error) {
	if cmd.Flags().Changed("actor") {
		return nil, fault.Refused("through a server the actor is the token: leave out --actor")
	}
	trust := serverTrust(cmd)
	options, err := keysOnly(&trust)
	if err != nil {
		return nil, err
	}
	config := client.Config{
		URL: url, Token: strings.TrimSpace(os.Getenv("LEDGERCTL_TOKEN")), Trust: options,
		PlainHTTP: os.Getenv("LEDGERCTL_INSECURE_HTTP") == "1",
		Explain: func(verdict *chain.Verdict, err error) error {
			if _, err = trust.explain(options, verdict, err); errors.Is(err, errNoKey) {
				return errNoServerKey
			}
			return err
		},
	}
	if path := os.Getenv("LEDGERCTL_CA"); path != "" {
		roots, err := readRoots([]string{path})
		if err != nil {
			return nil, err
		}
		config.Roots = x509.NewCertPool()
		for _, root := range roots {
			config.Roots.AddCert(root)
		}
	}
	return client.New(config)
}
