package main

import (
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/internal/child"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/proxy"
)

// childFlags say how record and replay run their command.
type childFlags struct {
	confine string
	ports   []uint
}

func (f *childFlags) register(cmd *cobra.Command) {
	choiceFlag(cmd, &f.confine, "confine", string(child.ConfineOff), "limit the command's TCP connections to the proxy's port, with Landlock",
		string(child.ConfineOff), string(child.ConfineTry), string(child.ConfineRequire))
	cmd.Flags().Lookup("confine").NoOptDefVal = string(child.ConfineTry)
	cmd.Flags().UintSliceVar(&f.ports, "allow-port", nil, "with --confine, also allow these TCP `ports`")
}

func checkChoice(flag, value string, choices ...string) error {
	if !slices.Contains(choices, value) {
		return fault.Refused("--%s is %q, but must be one of: %s", flag, value, strings.Join(choices, ", "))
	}
	return nil
}

func (f *childFlags) check() error {
	if slices.ContainsFunc(f.ports, func(port uint) bool { return port == 0 || port > math.MaxUint16 }) {
		return fault.Refused("--allow-port takes ports from 1 to 65535")
	}
	if len(f.ports) > 0 && f.confine == string(child.ConfineOff) {
		return fault.Refused("--allow-port has no effect without --confine")
	}
	return checkChoice("confine", f.confine, string(child.ConfineOff), string(child.ConfineTry), string(child.ConfineRequire))
}

// serveTo runs a command with its SDKs pointing at the handler.
func (f *childFlags) serveTo(cmd *cobra.Command, args []string, handler http.Handler, upstreams, env []string) (child.Exit, error) {
	server, err := proxy.Listen(handler)
	if err != nil {
		return child.Exit{}, err
	}
	defer server.Close()
	command := child.Command{
		Args: args, Env: append(proxy.Environment(server.URL, upstreams), env...),
		Stdin: cmd.InOrStdin(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(),
		Confine: child.Confinement(f.confine), Ports: []uint16{server.Port},
	}
	for _, port := range f.ports {
		command.Ports = append(command.Ports, uint16(port))
	}
	if wantJSON(cmd) {
		command.Stdout = command.Stderr // stdout is for the report alone
	}
	return child.Run(command)
}

// childExit is a command's own exit code, which needs no comment.
type childExit int

func (childExit) Error() string   { return "" }
func (c childExit) ExitCode() int { return int(c) }

// passOn ends as the command did. Call it last: after a signal it does not return.
func passOn(exit child.Exit) error {
	exit.Raise()
	if exit.Code == 0 {
		return nil
	}
	return childExit(exit.Code)
}
