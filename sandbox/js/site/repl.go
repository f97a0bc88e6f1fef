package site

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/sandbox/js"
)

const (
	firstPrompt = "> "
	morePrompt  = "... "
)

// repl evaluates each input as soon as it is complete. Without a terminal, the exit code is that of the last one that failed.
func (c *console) repl(banner string) (failed int, err error) {
	readLine := linesOf(c.ctx, c.stdin)
	if c.editor != nil {
		c.complain(banner + " Ctrl-D leaves.")
		readLine = c.editor.readLine
	}
	var unfinished error // why source cannot run yet
	for source, prompt := "", firstPrompt; ; {
		line, err := readLine(prompt)
		switch {
		case errors.Is(err, errDropped):
			source, prompt, unfinished = "", firstPrompt, nil
			continue
		case errors.Is(err, io.EOF) && c.editor != nil:
			c.complain("")
			return 0, nil
		case errors.Is(err, io.EOF):
			code, err := c.outcome(nil, unfinished)
			return cmp.Or(code, failed), err
		case err != nil:
			return c.outcome(nil, err)
		case source == "" && strings.TrimSpace(line) == "":
			continue
		}
		source += line + "\n"
		result, err := c.call(evaluateTyped(source))
		if errors.Is(err, js.ErrIncomplete) {
			prompt, unfinished = morePrompt, err
			continue
		}
		source, prompt, unfinished = "", firstPrompt, nil
		code, err := c.outcome(result, err)
		if err != nil || c.ctx.Err() != nil {
			return code, err
		}
		if code == exitInterrupted {
			c.complain("Interrupted; that input has had no effect.")
		}
		failed = cmp.Or(code, failed)
	}
}

// evaluateTyped takes input in braces for an object if it can be one, where a script would have a block.
func evaluateTyped(source string) action {
	return func(ctx context.Context, guest *js.Sandbox) (json.RawMessage, error) {
		if !strings.HasPrefix(strings.TrimSpace(source), "{") {
			return guest.Evaluate(ctx, source)
		}
		// Only a script that parses gets to throw, and then nothing else of it runs.
		probe := "throw 0;(" + source
		_, err := guest.Evaluate(ctx, probe+")")
		if thrown, ok := errors.AsType[*js.GuestError](err); !ok {
			return nil, err
		} else if thrown.Name == "" {
			return guest.Evaluate(ctx, "("+source+")")
		}
		if _, err := guest.Evaluate(ctx, probe); errors.Is(err, js.ErrIncomplete) || errors.Is(err, js.ErrLimit) {
			return nil, err
		}
		return guest.Evaluate(ctx, source)
	}
}

// linesOf reads lines until ctx ends, even if a read is still waiting then.
func linesOf(ctx context.Context, in io.Reader) func(prompt string) (string, error) {
	lines := scanLines(cmp.Or[io.Reader](in, strings.NewReader("")))
	return func(string) (string, error) {
		more := make(chan bool, 1)
		go func() { more <- lines.Scan() }()
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case scanned := <-more:
			if !scanned {
				return "", endOf(lines)
			}
			return lines.Text(), nil
		}
	}
}

// longestLine leaves room for a message of the largest size, with every byte escaped.
const longestLine = 8 * js.DefaultMessage

func scanLines(in io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(textfile.Reader(in))
	lines.Buffer(nil, longestLine)
	return lines
}

// endOf says why there are no more lines.
func endOf(lines *bufio.Scanner) error {
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a line of the input is longer than the limit of %d MiB", longestLine>>20)
	}
	return cmp.Or(lines.Err(), io.EOF)
}
