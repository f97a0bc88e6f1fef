package js

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
)

// decode returns the value of a message, or an exception.
func (m *machine) decode(message json.RawMessage) value {
	if len(message) == 0 {
		return undefined
	}
	if v, ok := decodeScalar(message); ok {
		return v
	}
	name, text := cString(m, "<message>"), cString(m, message)
	v := value(m.invoke(jsParseJSON, m.Context, text.pointer(), uint64(len(message)), name.pointer()))
	m.giveBack(text)
	m.giveBack(name)
	return v
}

// decodeScalar spares the commonest answers a trip through the engine's parser.
func decodeScalar(message json.RawMessage) (v value, ok bool) {
	switch string(message) {
	case "null":
		return null, true
	case "false":
		return tagBool << 32, true
	case "true":
		return tagBool<<32 | 1, true
	}
	const longest = len("-2147483648")
	if len(message) > longest || message[0] != '-' && (message[0] < '0' || message[0] > '9') {
		return 0, false
	}
	n, err := strconv.ParseInt(string(message), 10, 32)
	// Only the shortest spelling, as JSON has no 01, and -0 is not an integer.
	return value(uint32(n)), err == nil && string(strconv.AppendInt(make([]byte, 0, longest), n, 10)) == string(message)
}

// encode returns JSON.stringify(v) and its size, or only the size if that exceeds limit. If it throws, ok is false.
func (m *machine) encode(v value, limit int64) (message json.RawMessage, size int64, ok bool) {
	switch {
	case v == undefined:
	case v == null:
		message = json.RawMessage("null")
	case v.tag() == tagBool:
		message = strconv.AppendBool(nil, uint32(v) != 0)
	case v.tag() == tagInt:
		message = strconv.AppendInt(nil, int64(int32(v)), 10)
	default:
		return m.stringify(v, limit)
	}
	return message, int64(len(message)), true
}

func (m *machine) stringify(v value, limit int64) (message json.RawMessage, size int64, ok bool) {
	text := value(m.invoke(jsJSONStringify, m.Context, uint64(v), uint64(undefined), uint64(undefined)))
	if text == exception || text == undefined {
		return nil, 0, text == undefined
	}
	message, size, ok = m.text(text, limit)
	m.free(text)
	if !ok || size > limit {
		return nil, size, ok
	}
	// A forged heap can make the engine say anything, and hosts pass messages on as they are.
	if json.Valid(message) {
		return message, size, true
	}
	if !strings.Contains(json.Unmarshal(message, new(json.RawMessage)).Error(), "exceeded max depth") {
		m.fault(errors.New("the engine produced JSON that is not valid"))
	}
	m.throw("the value is nested too deeply for the host to read")
	return nil, 0, false
}
