package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
)

// printNetworkLog prints each entry once, and when following, again whenever its count has grown.
func printNetworkLog(ctx context.Context, box *sandform.Sandbox, request sandbox.LogRequest) error {
	printed := map[egress.Event]int{}
	for tail := request.Tail; ; tail = -1 {
		entries, err := box.NetworkLog(ctx)
		if err != nil {
			return err
		}
		for i, entry := range entries {
			if printed[entry.Event] != entry.Count && (tail < 0 || i >= len(entries)-tail) {
				if request.Timestamps {
					fmt.Print(entry.Last.UTC().Format(time.RFC3339), " ")
				}
				if _, err := fmt.Printf("%-7s %s\n", entry.Outcome, describe(entry, "allow %q")); err != nil {
					return err
				}
			}
			printed[entry.Event] = entry.Count
		}
		if !request.Follow {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(500 * time.Millisecond):
		}
	}
}

func describe(entry egress.Entry, remedy string) string {
	text := entry.Target
	if entry.Count > 1 {
		text += fmt.Sprintf(" (%d times)", entry.Count)
	}
	if entry.Detail != "" {
		text += ": " + entry.Detail
	}
	if entry.Remedy != "" {
		text += "; " + fmt.Sprintf(remedy, entry.Remedy)
	}
	return printable.Line(text)
}

// printRefusals ends a run with what its gateway kept it from, and what failed there unseen.
func printRefusals(entries []egress.Entry) {
	const most = 20
	entries = slices.DeleteFunc(entries, func(entry egress.Entry) bool { return entry.Outcome == egress.Allowed })
	slices.SortStableFunc(entries, func(a, b egress.Entry) int { return a.First.Compare(b.First) })
	var text strings.Builder
	for _, entry := range entries[:min(len(entries), most)] {
		fmt.Fprintf(&text, "sandform: %s %s\n", entry.Outcome, describe(entry, "add -allow '%s'"))
	}
	if len(entries) > most {
		fmt.Fprintf(&text, "sandform: and %d more\n", len(entries)-most)
	}
	if text.Len() > 0 {
		_, _ = io.WriteString(os.Stderr, text.String()) // the command's code matters more
	}
}
