package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ledgerctl/ledgerctl/internal/testenv"
)

func TestCommandsAndFlagsKeepTheirPromise(t *testing.T) {
	var offered []string
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		offered = append(offered, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if offered = append(offered, cmd.CommandPath()+" --"+f.Name+" "+f.Value.Type()); f.Shorthand != "" {
				offered = append(offered, cmd.CommandPath()+" -"+f.Shorthand+" = --"+f.Name)
			}
		})
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRootCommand())
	testenv.CheckListing(t, "cli.txt", offered)
}

func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testenv.Root(), name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages() []string {
	names, _ := filepath.Glob(filepath.Join(testenv.Root(), "docs", "*.md")) // the pattern is valid
	for i, name := range names {
		names[i] = "docs/" + filepath.Base(name)
	}
	return append(names, "README.md", "SECURITY.md")
}

var shellBlock = regexp.MustCompile("(?s)\n```sh\n(.*?)```")

// Each list of pages is followed word for word, in one new directory. The
// guides that need a server are followed by the tests of their packages.
func TestGuidesRunAsWritten(t *testing.T) {
	bash := testenv.Program(t, "bash")
	for _, guide := range [][]string{{"README.md"}, {"docs/ledger.md", "docs/erasure.md"}} {
		script := ""
		for _, page := range guide {
			blocks := shellBlock.FindAllStringSubmatch(readPage(t, page), -1)
			if len(blocks) == 0 {
				t.Fatalf("%s has no commands", page)
			}
			for _, block := range blocks {
				script += block[1]
			}
		}
		run := exec.Command(bash, "-euxo", "pipefail", "-c", script)
		run.Dir, run.Env = t.TempDir(), append(os.Environ(), "LEDGERCTL_HOME="+t.TempDir())
		if out, err := run.CombinedOutput(); err != nil {
			t.Errorf("%v: %v\n%s", guide, err, out)
		}
	}
}

var (
	commandLine = regexp.MustCompile("(?m)(?:^ *(?:\\$ |- run: )?|[|&`] ?)ledgerctl ([a-z][^|&`#\n]*)")
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	code        = regexp.MustCompile("(?s)```.*?```")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func TestDocsNameOnlyCommandsAndFlagsThatExist(t *testing.T) {
	checked := 0
	for _, page := range pages() {
		for _, match := range commandLine.FindAllStringSubmatch(strings.ReplaceAll(readPage(t, page), "\\\n", " "), -1) {
			if strings.HasPrefix(match[0], "ledgerctl") && !strings.Contains(match[1], " --") {
				continue // a sentence may start with the name
			}
			words, root := strings.Fields(match[1]), newRootCommand()
			root.InitDefaultCompletionCmd()
			root.InitDefaultHelpCmd()
			cmd, _, err := root.Find(words)
			if err != nil {
				t.Errorf("%s: %s: %v", page, match[1], err)
				continue
			}
			for _, word := range words {
				name, isFlag := strings.CutPrefix(strings.Trim(word, "[]()"), "--")
				if name, _, _ = strings.Cut(name, "="); isFlag && name == "" {
					break
				} else if isFlag && name != "help" && cmd.Flag(name) == nil {
					t.Errorf("%s: %s has no --%s", page, cmd.CommandPath(), name)
				}
			}
			checked++
		}
	}
	if checked < 50 {
		t.Errorf("found only %d commands", checked)
	}
}

func TestDocsLinkOnlyToWhatExists(t *testing.T) {
	for _, page := range pages() {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(readPage(t, page), ""), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(filepath.Join(testenv.Root(), target)); err != nil {
				t.Errorf("%s links to %s", page, target)
			} else if match[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(readPage(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s links to %s#%s", page, target, match[2])
			}
		}
	}
}
