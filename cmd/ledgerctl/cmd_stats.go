package main

import (
	"cmp"
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/stats"
	"github.com/ledgerctl/ledgerctl/internal/textfile"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func init() { register(groupRead, newStatsCommand) }

type statsFlags struct {
	selection      filterFlags
	out            outFlag
	by             []string
	format, prices string
	csv            bool
}

func newStatsCommand() *cobra.Command {
	var f statsFlags
	cmd := &cobra.Command{
		Use:   "stats LEDGER",
		Short: "Add up calls, errors, tokens, latency and cost",
		Long: `Add up calls, errors, tokens, latency percentiles and cost, by group. It reads
rows only, needs no key, and verifies nothing. Days are UTC.

What is unknown is counted apart, never as zero: NO USAGE and NO COST count the
calls that the figures beside them leave out.

Cost is what each call recorded or, failing that, what --prices makes of its
tokens. That file is CSV, with the price of a million tokens:

  model,input,output,cached,cacheWrite
  my-model,2.50,10.00,1.25,`,
		Example: `  ledgerctl stats L --by tenant,model
  ledgerctl stats L --tenant acme --by day --from 2026-01-01 --prices prices.csv
  ledgerctl stats L --by stage,class --format csv --out stats.csv`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	cmd.Flags().StringSliceVar(&f.by, "by", []string{"tenant", "model"}, "group by some of: "+strings.Join(stats.Dimensions(), ", "))
	choiceFlag(cmd, &f.format, "format", "table", "how to print", "table", "csv", "json")
	cmd.Flags().BoolVar(&f.csv, "csv", false, "the same as --format csv")
	cmd.Flags().StringVar(&f.prices, "prices", "", "a CSV `file` of prices, for calls that recorded no cost")
	f.selection.register(cmd)
	f.out.register(cmd)
	_ = cmd.Flags().MarkHidden("kind") // only calls count
	cmd.MarkFlagsMutuallyExclusive("csv", "format")
	return cmd
}

func (f *statsFlags) run(cmd *cobra.Command, arg string) error {
	write, writerErr := f.writer(cmd)
	filter, filterErr := f.selection.filter()
	table, tableErr := f.table()
	if err := cmp.Or(writerErr, filterErr, tableErr); err != nil {
		return err
	}
	err := with(cmd, arg, openViewer, func(ctx context.Context, v viewer) error {
		found := false
		filter.Kind = cmp.Or(filter.Kind, chain.KindCall)
		for e, err := range v.Rows(ctx, filter) {
			if err != nil {
				return err
			}
			found = true
			table.Add(&e.Row)
		}
		if found || filter.Tenant == "" {
			return nil
		}
		for _, err := range v.Rows(ctx, ledger.Filter{Tenant: filter.Tenant}) {
			return err
		}
		return fault.Refused("tenant %q: %w", filter.Tenant, ledger.ErrNotFound)
	})
	if err != nil {
		return err
	}
	return f.out.write(cmd, func(w io.Writer) error { return write(table.Report(), w) })
}

func (f *statsFlags) writer(cmd *cobra.Command) (func(*stats.Report, io.Writer) error, error) {
	if f.csv {
		f.format = "csv"
	}
	switch {
	case wantJSON(cmd) && f.format == "csv":
		return nil, fault.Refused("choose JSON or CSV, not both")
	case wantJSON(cmd) || f.format == "json":
		return func(r *stats.Report, w io.Writer) error { return writeJSON(w, r) }, nil
	case f.format == "csv":
		return (*stats.Report).WriteCSV, nil
	case f.format == "table":
		return (*stats.Report).WriteText, nil
	}
	return nil, fault.Refused("--format %q is not one of: table, csv, json", f.format)
}

func (f *statsFlags) table() (*stats.Table, error) {
	var prices stats.Prices
	if f.prices != "" {
		text, err := textfile.Read(f.prices, stats.MaxPricesSize)
		if err == nil {
			prices, err = stats.ParsePrices(f.prices, text)
		}
		if err != nil {
			return nil, err
		}
	}
	for i, name := range f.by {
		f.by[i] = strings.TrimSpace(name)
	}
	return stats.New(f.by, prices)
}
