package redact

import (
	"bytes"
	"hash/maphash"
	"slices"
)

const dataField = "data:"

func isEventStream(text []byte) bool {
	switch text[0] {
	case ':', 'd', 'e', 'i', 'r':
		for _, field := range [...]string{":", dataField, "event:", "id:", "retry:"} {
			if bytes.HasPrefix(text, []byte(field)) {
				return bytes.Contains(text, []byte(dataField)) && bytes.ContainsAny(text, "{[")
			}
		}
	}
	return false
}

func startsDataLine(text []byte, i int) bool {
	return bytes.HasPrefix(text[i:], []byte(dataField)) && (i == 0 || text[i-1] == '\n' || text[i-1] == '\r')
}

// eventStream reads the JSON on data lines as JSON, and all else as prose.
func (w *walker) eventStream() {
	w.streamed = true
	// An event that fails to parse may have read far ahead. The budget stops
	// that from happening over and over.
	done, budget := 0, 2*len(w.text)
	for begin := w.pos; budget > 0; {
		n := bytes.Index(w.text[w.pos:], []byte(dataField))
		if n < 0 {
			break
		}
		line := w.pos + n
		w.pos = line + len(dataField)
		for w.pos < len(w.text) && w.text[w.pos] == ' ' {
			w.pos++
		}
		start := w.pos
		if line != begin && !startsDataLine(w.text, line) || start == len(w.text) || w.text[start] != '{' && w.text[start] != '[' {
			continue
		}
		hits, deltas := len(w.hits), len(w.deltas)
		if !w.value(nil) {
			budget -= w.pos - start
			w.hits, w.deltas, w.pos = w.hits[:hits], w.deltas[:deltas], start
			continue
		}
		inEvent := len(w.hits)
		if w.between(done, start); len(w.hits) > inEvent {
			slices.SortFunc(w.hits[hits:], func(a, b hit) int { return a.start - b.start })
		}
		done = w.pos
	}
	w.between(done, len(w.text))
}

func (w *walker) between(start, end int) {
	text := bytes.TrimSuffix(bytes.TrimRight(w.text[start:end], " "), []byte(dataField))
	if len(bytes.TrimSpace(text)) > 0 {
		first := len(w.hits)
		w.prose(text, nil)
		w.shift(first, start)
	}
}

// A delta is a JSON string that holds one piece of a longer text.
type delta struct {
	start, end int
	// channel is equal for the pieces of one text.
	channel uint64
	// byType is set where the event's type tells texts apart.
	byType bool
	field  []byte
	scope  scope
}

const maxDeltaDepth = 5

// The seed varies between runs, which changes no result: channels are only compared.
var channelSeed = maphash.MakeSeed()

// holdDelta sets the string aside for joinDeltas, if it is a piece of streamed text.
func (w *walker) holdDelta(field []byte, start, end int) bool {
	path := w.path[w.root:]
	if !w.streamed || len(path) == 0 || len(path) > maxDeltaDepth || !isDeltaPath(path) {
		return false
	}
	if start < end {
		w.deltas = append(w.deltas, delta{
			start: start, end: end, channel: maphash.Bytes(channelSeed, field), byType: len(path) == 1,
			field: field, scope: w.scope,
		})
	}
	return true
}

func isDeltaPath(path [][]byte) bool {
	switch string(path[len(path)-1]) {
	case "delta", "completion": // OpenAI Responses; Anthropic's text completions
		return len(path) == 1
	case "content", "text", "refusal", "reasoning", "reasoning_content", "summary", "transcript",
		"arguments", "input", "thinking", "partial_json", "stringValue":
	default:
		return false
	}
	switch string(path[0]) {
	case "choices": // OpenAI chat and completions
		return string(path[1]) == "delta" || string(path[1]) == "text"
	case "delta", "content_block": // Anthropic
		return len(path) == 2
	case "contents":
		return len(path) == 3 && string(path[2]) == "text"
	case "candidates": // Gemini
		leaf := string(path[len(path)-1])
		return len(path) == 4 && leaf == "text" || leaf == "stringValue"
	}
	return false
}

// An address is what an object's members say about which text its deltas
// continue: which choice, tool call, content block or output item.
type address struct {
	position, kind uint64
	fromModel      bool
}

func (a *address) note(name, value []byte) {
	switch string(name) {
	case "role":
		a.fromModel = string(value) == `"model"`
	case "type":
		a.kind = maphash.Bytes(channelSeed, value)
	case "index", "output_index", "content_index", "summary_index", "item_id", "thought", "jsonPath":
		// Providers leave out zero values, and not consistently.
		if v := string(value); v != "0" && v != "false" && v != "null" {
			a.position += maphash.Bytes(channelSeed, name) * (maphash.Bytes(channelSeed, value) | 1)
		}
	}
}

// apply waits for the end of the object, because an index may follow its delta.
func (a address) apply(deltas []delta, depth int) {
	if a == (address{}) {
		return
	}
	for i := range deltas {
		deltas[i].channel += a.position * uint64(2*depth+1)
		if deltas[i].byType {
			deltas[i].channel += a.kind
		}
	}
}

// numberTurn joins consecutive model turns in a Gemini request, and nothing
// else there: Google's SDKs send a streamed answer back one chunk to a turn.
func (w *walker) numberTurn(deltas []delta, fromModel bool) {
	if !fromModel {
		w.turn++
	}
	for i := range deltas {
		deltas[i].channel += w.turn
		if !fromModel {
			w.turn++
		}
	}
}

// joinDeltas reads each streamed text whole, as the client will.
func (w *walker) joinDeltas() {
	var channels [][]delta
	numbers := map[uint64]int{}
	for i, d := range w.deltas {
		n, ok := numbers[d.channel]
		if !ok && w.cut && i == len(w.deltas)-1 && i > 0 && bytes.Equal(d.field, w.deltas[i-1].field) {
			// The event was cut off before its index, so it is taken to continue the last.
			n, ok = numbers[w.deltas[i-1].channel]
		}
		if !ok {
			n, numbers[d.channel], channels = len(channels), len(channels), append(channels, nil)
		}
		channels[n] = append(channels[n], d)
	}
	outer := w.scope
	for _, pieces := range channels {
		w.scope = pieces[0].scope
		w.joinChannel(pieces)
	}
	w.scope = outer
}

func (w *walker) joinChannel(pieces []delta) {
	var joined []byte
	bounds := make([]int, len(pieces)+1)
	for i, d := range pieces {
		joined = backslashes.decode(joined, w.text[d.start:d.end])
		bounds[i+1] = len(joined)
	}
	first := len(w.hits)
	w.layer++
	w.path = append(w.path, []byte("delta"))
	w.content(joined, nil)
	w.path = w.path[:len(w.path)-1]
	w.layer--

	// A value's token goes where its first piece was; its other pieces are emptied.
	whole := slices.Clone(w.hits[first:])
	w.hits = w.hits[:first]
	for i, d := range pieces {
		from, to := bounds[i], bounds[i+1]
		inPiece := len(w.hits)
		for len(whole) > 0 && whole[0].start < to {
			h := whole[0]
			if h.start < from {
				h.continued, h.value = true, ""
			}
			h.start, h.end, h.layers = max(h.start, from)-from, min(h.end, to)-from, h.layers+1
			w.hits = append(w.hits, h)
			if whole[0].end > to {
				break
			}
			whole = whole[1:]
		}
		backslashes.restate(w.hits[inPiece:], w.text[d.start:d.end])
		w.shift(inPiece, d.start)
	}
}
