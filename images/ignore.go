package images

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sandform/sandform/internal/textfile"
)

const gitFolder = ".git"

// ignoreRules are a build context's. Nil rules leave out only Git's own files, which differ in every checkout.
type ignoreRules struct {
	matcher *patternmatcher.PatternMatcher
}

type ignoreState = patternmatcher.MatchInfo

// readIgnoreRules takes the Dockerfile's own ignore file, or else the context's.
func readIgnoreRules(contextDir, dockerfile string) (*ignoreRules, error) {
	for _, file := range []string{dockerfile + ".dockerignore", filepath.Join(contextDir, ".dockerignore")} {
		text, err := textfile.Read(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		for _, pattern := range patterns {
			if _, err := patternmatcher.New([]string{pattern}); err != nil {
				line := 1 + bytes.Count(text[:max(bytes.Index(text, []byte(pattern)), 0)], []byte("\n"))
				return nil, fmt.Errorf("%s:%d: %q is not a pattern: %w", file, line, pattern, err)
			}
		}
		// It comes first, so that "!.git" brings it back.
		matcher, err := patternmatcher.New(append([]string{"**/" + gitFolder}, patterns...))
		return &ignoreRules{matcher}, err
	}
	return nil, nil
}

func (r *ignoreRules) patterns() (all []string) {
	if r != nil {
		for _, pattern := range r.matcher.Patterns() {
			all = append(all, fmt.Sprint(pattern.Exclusion(), pattern))
		}
	}
	return all
}

func (r *ignoreRules) match(name string, parent ignoreState) (ignored bool, state ignoreState, err error) {
	if r == nil {
		return path.Base(name) == gitFolder, state, nil
	}
	return r.matcher.MatchesUsingParentResults(name, parent)
}

// mayKeepUnder reports whether an exception could bring back something inside an ignored folder.
func (r *ignoreRules) mayKeepUnder(dir string) bool {
	if r == nil {
		return false
	}
	for _, pattern := range r.matcher.Patterns() {
		if pattern.Exclusion() && reachesUnder(segments(filepath.ToSlash(pattern.String())), segments(dir)) {
			return true
		}
	}
	return false
}

func reachesUnder(pattern, dir []string) bool {
	for i, part := range pattern {
		if i == len(dir) || strings.Contains(part, "**") {
			return true
		}
		if matched, _ := path.Match(part, dir[i]); !matched {
			return false
		}
	}
	return false
}
