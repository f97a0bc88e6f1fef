package site

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/sandform/sandform/sandbox/js"
)

// Host is what a guest can reach during a call. Its zero value answers every message with undefined.
type Host struct {
	// OnMessage answers the guest's sendMessage. To call the sandbox from here, pass on ctx: that call is nested in this one.
	OnMessage func(ctx context.Context, message json.RawMessage) (json.RawMessage, error)
	// OnLog gets the arguments of console.log.
	OnLog func(args []json.RawMessage)
}

const mostShown = 2 * js.DefaultMessage

// Printing returns a host that hands each log entry and each message to show, as text that is not escaped.
// Messages have no limit together, as a log has, so it stops showing them at mostShown.
func Printing(show func(text string)) Host {
	var shown atomic.Int64
	return Host{
		OnMessage: func(_ context.Context, message json.RawMessage) (json.RawMessage, error) {
			text := "message: " + spell(message)
			if total := shown.Add(int64(len(text))); total <= mostShown {
				show(text)
			} else if total-int64(len(text)) <= mostShown {
				show(fmt.Sprintf("The messages of this call are over %d MiB, and no more are shown; sandform attach gives them all.", mostShown>>20))
			}
			return nil, nil
		},
		OnLog: func(args []json.RawMessage) {
			words := make([]string, len(args))
			for i, arg := range args {
				if len(arg) == 0 || arg[0] != '"' || json.Unmarshal(arg, &words[i]) != nil {
					words[i] = spell(arg)
				}
			}
			show(strings.Join(words, " "))
		},
	}
}

func spell(value json.RawMessage) string {
	if value == nil {
		return "undefined"
	}
	return string(value)
}
