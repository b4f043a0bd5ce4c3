package run

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strconv"
	"sync"
)

// Matches reports whether the call is the proposal: the same tool, and input
// of the same structure. Key order and string escapes do not matter, 64-bit
// integers are compared exactly, and the integer 1 is not the float 1.0.
func (c ToolCall) Matches(p ToolProposal) bool { return c.matcher()(p) }

// matcher parses the call's input at most once, however many proposals it meets.
func (c ToolCall) matcher() func(ToolProposal) bool {
	input := sync.OnceValues(func() (any, error) { return structure(c.Input) })
	return func(p ToolProposal) bool {
		if c.Tool != p.Tool {
			return false
		}
		if bytes.Equal(c.Input, p.Input) {
			return true
		}
		ours, ourErr := input()
		theirs, theirErr := structure(p.Input)
		return ourErr == nil && theirErr == nil && reflect.DeepEqual(ours, theirs)
	}
}

func structure(raw []byte) (any, error) {
	if len(raw) == 0 {
		return nil, nil
	}
	dec := json.NewDecoder(bytes.NewReader(raw))
	dec.UseNumber()
	var tree any
	err := dec.Decode(&tree)
	return typeNumbers(tree), err
}

// typeNumbers gives each number the type that the harness would read it as.
func typeNumbers(tree any) any {
	switch node := tree.(type) {
	case map[string]any:
		for key, child := range node {
			node[key] = typeNumbers(child)
		}
	case []any:
		for i, child := range node {
			node[i] = typeNumbers(child)
		}
	case json.Number:
		if n, err := strconv.ParseUint(string(node), 10, 64); err == nil {
			return n
		}
		if n, err := node.Int64(); err == nil && n != 0 { // -0 is a float
			return n
		}
		if f, err := node.Float64(); err == nil {
			return f
		}
	}
	return tree
}
