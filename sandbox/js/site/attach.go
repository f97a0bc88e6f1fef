package site

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox/js"
)

// The types of line.
const (
	typeEval   = "eval"
	typeSend   = "send"
	typeAnswer = "answer"

	typeMessage = "message"
	typeResult  = "result"
	typeError   = "error"
)

// incoming is a line from the host. A value that is absent is undefined.
type incoming struct {
	Type   string          `json:"type"`
	ID     json.RawMessage `json:"id"`
	Source *string         `json:"source"`
	Value  json.RawMessage `json:"value"`
	Error  *string         `json:"error"`
}

// outgoing is a line to the host.
type outgoing struct {
	Type  string          `json:"type"`
	ID    json.RawMessage `json:"id,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
	Error string          `json:"error,omitempty"`
	Kind  string          `json:"kind,omitempty"`
	Stack string          `json:"stack,omitempty"`
}

// attachment is one conversation. Every request gets one result or error, and every message waits for one answer.
type attachment struct {
	sandbox *Sandbox
	lines   *bufio.Scanner
	out     io.Writer
	ended   error // why the conversation cannot go on
}

// Attach lets another program be the host, in lines of JSON, until in ends. The sandbox is locked only during a call.
func (b *Sandbox) Attach(ctx context.Context, in io.Reader, out io.Writer) error {
	a := &attachment{lines: scanLines(in), out: out}
	a.sandbox = b.With(Host{OnMessage: a.ask, OnLog: b.host.OnLog})
	for a.ended == nil {
		if answer := a.serve(ctx); answer != nil {
			a.refuse(answer.ID, errors.New("no message is waiting for an answer"))
		}
	}
	if errors.Is(a.ended, io.EOF) {
		return nil
	}
	return a.ended
}

// serve carries out requests until an answer comes or the conversation ends.
func (a *attachment) serve(ctx context.Context) *incoming {
	for a.ended == nil {
		if !a.lines.Scan() {
			a.ended = endOf(a.lines)
		} else if len(bytes.TrimSpace(a.lines.Bytes())) == 0 {
			continue
		} else if line, err := parseIncoming(a.lines.Bytes()); err != nil {
			a.refuse(line.ID, err)
		} else if line.Type == typeAnswer {
			return &line
		} else {
			a.perform(ctx, line)
		}
	}
	return nil
}

func parseIncoming(text []byte) (line incoming, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&line)
	mistyped, _ := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case mistyped != nil && mistyped.Field == "":
		return line, errors.New("a line holds one object")
	case mistyped != nil:
		return line, fmt.Errorf("the %s must be a string", mistyped.Field)
	case err != nil:
		return line, fmt.Errorf("the line is not a request: %s", strings.TrimPrefix(err.Error(), "json: "))
	case len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0:
		return line, errors.New("a line holds one object")
	case line.Type != typeEval && line.Type != typeSend && line.Type != typeAnswer:
		return line, fmt.Errorf("the type %q is not eval, send or answer", line.Type)
	case (line.Type == typeEval) != (line.Source != nil):
		return line, errors.New("an eval has a source, and nothing else does")
	case line.Error != nil && (line.Type != typeAnswer || line.Value != nil):
		return line, errors.New("only an answer has an error, and then no value")
	}
	return line, nil
}

func (a *attachment) perform(ctx context.Context, request incoming) {
	reply := outgoing{Type: typeResult, ID: request.ID}
	var err error
	if request.Type == typeEval {
		reply.Value, err = a.sandbox.Evaluate(ctx, *request.Source)
	} else {
		reply.Value, err = a.sandbox.Send(ctx, request.Value)
	}
	if err != nil {
		reply.Type, reply.Error = typeError, err.Error()
		reply.Kind = cmp.Or(map[int]string{exitThrown: "guest", exitLimit: "limit"}[ExitCode(err)], "sandform")
	}
	if thrown, ok := errors.AsType[*js.GuestError](err); ok {
		reply.Stack, reply.Value = thrown.Stack, thrown.Value
	}
	if a.write(reply); errors.Is(err, ErrReplaced) {
		a.ended = err
	}
}

// ask passes on the guest's message. The requests that come before the answer are nested in the guest's call.
func (a *attachment) ask(ctx context.Context, message json.RawMessage) (json.RawMessage, error) {
	a.write(outgoing{Type: typeMessage, Value: message})
	switch answer := a.serve(ctx); {
	case answer == nil:
		if errors.Is(a.ended, io.EOF) {
			a.ended = errors.New("the input ended while the guest was waiting for an answer")
		}
		// The guest could catch an error, and its call would be stored though nobody saw it through.
		a.sandbox.folder.ifWaiting(ctx, func(guest *js.Sandbox) { guest.Close() })
		return nil, a.ended
	case answer.Error != nil:
		return nil, errors.New(*answer.Error)
	default:
		return answer.Value, nil
	}
}

func (a *attachment) refuse(id json.RawMessage, err error) {
	a.write(outgoing{Type: typeError, ID: id, Error: err.Error(), Kind: "request"})
}

func (a *attachment) write(line outgoing) {
	if a.ended != nil {
		return
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if a.ended = encoder.Encode(line); a.ended == nil {
		_, a.ended = io.WriteString(a.out, printable.JSON(text.String()))
	}
}
