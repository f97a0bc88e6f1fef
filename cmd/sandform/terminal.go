package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/term"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/schema"
)

// app is what every command shares: the global flags and the terminal.
type app struct {
	source         sandform.Source
	input, noColor bool
	// scriptArguments are those of a configuration that is being run as a script.
	scriptArguments []string

	stdin    *bufio.Reader
	progress *progress
}

func newApp() *app { return &app{stdin: bufio.NewReader(os.Stdin), input: true} }

// configure runs once the flags are parsed.
func (a *app) configure() {
	a.progress = newProgress(os.Stdout, a.colour(os.Stdout))
	if a.input && isTerminal(os.Stdin) && isTerminal(os.Stderr) {
		a.source.Ask = func(name, description string) (string, error) {
			fmt.Fprintf(os.Stderr, "%s: ", printable.Line(strings.TrimSuffix("var."+name+" ("+description+")", " ()")))
			return a.readLine()
		}
	}
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func (a *app) colour(file *os.File) bool {
	return !a.noColor && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && isTerminal(file)
}

// path resolves a file argument.
func (a *app) path(name string) string {
	if filepath.IsAbs(name) || a.source.Dir == "" {
		return name
	}
	return a.source.Dir + string(filepath.Separator) + name // not Join, which drops a trailing slash
}

// say prints one line to stdout, escaped.
func (*app) say(format string, args ...any) {
	fmt.Println(printable.Line(fmt.Sprintf(format, args...)))
}

func (a *app) sayWritten(paths []string) {
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			a.say("Wrote %s.", shortPath(path))
		} else {
			a.say("Removed %s.", shortPath(path))
		}
	}
}

func shortPath(path string) string {
	here, _ := os.Getwd()
	if rel, err := filepath.Rel(here, path); err == nil && filepath.IsLocal(rel) {
		return rel
	}
	return path
}

// printJSON also escapes what JSON allows but a terminal would act on.
func printJSON[T any](value T) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := os.Stdout.WriteString(printable.JSON(text.String()))
	return err
}

// complain prints an error, or each of several that were joined.
func (a *app) complain(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && err.Error() == errors.Join(joined.Unwrap()...).Error() {
		for _, one := range joined.Unwrap() {
			a.complain(one)
		}
		return
	}
	text := err.Error()
	if _, shown := err.(*schema.Mistakes); shown { //nolint:errorlint // a wrapped one is part of a sentence
		text += "\n"
	} else {
		text = "Error: " + text
	}
	for line := range strings.Lines(printable.Text(text) + "\n") {
		// GitHub's runner obeys these on stderr too.
		if line = strings.ReplaceAll(line, "##[", "## ["); strings.HasPrefix(strings.TrimSpace(line), "::") {
			line = "> " + line
		}
		for word, style := range map[string]render.Style{"Error:": render.Red, "Warning:": render.Yellow} {
			if rest, found := strings.CutPrefix(line, word); found {
				line = style.Paint(a.colour(os.Stderr), word) + rest
			}
		}
		fmt.Fprint(os.Stderr, line)
	}
}

func (a *app) warn(config *schema.Config) {
	if len(config.Warnings) > 0 {
		a.complain(&schema.Mistakes{Diagnostics: config.Warnings, Sources: config.Sources})
	}
}

func (a *app) readLine() (string, error) {
	line, err := a.stdin.ReadString('\n')
	if line != "" {
		err = nil
	}
	return strings.TrimRight(line, "\r\n"), err
}

var errUnapproved = errors.New("nothing was changed, as there was nobody to ask; add -auto-approve, or apply a saved plan")

func (a *app) confirm(ctx context.Context, question string) error {
	if !a.input {
		return errUnapproved
	}
	fmt.Printf("\n%s Type yes to go on: ", question)
	answered := make(chan error, 1)
	go func() {
		answer, err := a.readLine()
		if errors.Is(err, io.EOF) {
			err = errUnapproved
		} else if err == nil && !strings.EqualFold(strings.TrimSpace(answer), "yes") {
			err = errors.New("cancelled; nothing was changed")
		}
		answered <- err
	}()
	defer fmt.Println()
	select {
	case err := <-answered:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// untrusted returns where to write a sandbox's output: as it is to a file or a pipe, escaped to a terminal.
func untrusted(file *os.File) (out io.Writer, flush func()) {
	if !isTerminal(file) {
		return file, func() {}
	}
	escaped := printable.Writer(file)
	return escaped, func() { escaped.Close() }
}
