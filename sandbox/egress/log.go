package egress

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// Outcome is what became of a connection or a lookup.
type Outcome string

// The outcomes.
const (
	Allowed Outcome = "allowed"
	Refused Outcome = "refused"
	Failed  Outcome = "failed" // it was allowed, and did not work
)

// Event is something that the sandbox tried. Its text may come from the sandbox.
type Event struct {
	Outcome Outcome `json:"outcome"`
	// Target is spelled as a rule, or is a bare name for a lookup.
	Target string `json:"target"`
	Detail string `json:"detail,omitempty"`
	// Remedy is a rule that would allow what was refused.
	Remedy string `json:"remedy,omitempty"`
}

// Entry is an event with its repeats.
type Entry struct {
	Event
	Count int       `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// mostEntries holds for each outcome. Further events are only counted, so a flood cannot push the first ones out.
const mostEntries = 1000

// Others is the target of what did not fit.
const Others = "(others)"

// logVersion is the format of a stored log.
const logVersion = 1

type storedLog struct {
	Version int     `json:"version"`
	Entries []Entry `json:"entries"`
}

// Log folds a gateway's events.
type Log struct {
	path    string
	changed chan struct{}
	saving  sync.Mutex

	mutex   sync.Mutex
	entries map[Event]*Entry
	sizes   map[Outcome]int
}

// OpenLog returns a log that is kept in a file, and goes on from what that holds. With no path it is only in memory.
func OpenLog(path string) *Log {
	l := &Log{path: path, changed: make(chan struct{}, 1), entries: map[Event]*Entry{}, sizes: map[Outcome]int{}}
	if path == "" {
		return l
	}
	text, _ := os.ReadFile(path)
	earlier, _ := ParseLog(text) // a damaged log must not close the way out
	for _, entry := range earlier {
		l.entries[entry.Event] = &entry
		l.sizes[entry.Outcome]++
	}
	go func() {
		for range l.changed {
			time.Sleep(20*time.Millisecond + time.Duration(l.Save())*2*time.Millisecond) // so that a flood cannot keep the disk busy
		}
	}()
	return l
}

// ParseLog reads what a Log has stored, which may be nothing yet.
func ParseLog(text []byte) ([]Entry, error) {
	var stored storedLog
	if err := json.Unmarshal(text, &stored); err != nil && len(text) > 0 {
		return nil, fmt.Errorf("the network log is damaged: %w", err)
	} else if stored.Version > logVersion {
		return nil, errors.New("the network log was written by a newer Sandform; upgrade this one")
	}
	return stored.Entries, nil
}

// Save writes the log now, and returns its length. A full disk loses only the latest of it.
func (l *Log) Save() int {
	l.saving.Lock()
	defer l.saving.Unlock()
	entries := l.Entries()
	text, _ := json.Marshal(storedLog{logVersion, entries}) // plain data
	if os.WriteFile(l.path+".new", text, 0o600) == nil {
		_ = os.Rename(l.path+".new", l.path)
	}
	return len(entries)
}

// Entries returns the log, with the latest event last.
func (l *Log) Entries() []Entry {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	entries := make([]Entry, 0, len(l.entries))
	for _, entry := range l.entries {
		entries = append(entries, *entry)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.Last.Compare(b.Last), cmp.Compare(a.Target, b.Target)) })
	return entries
}

// cause leaves out the ephemeral ports that would keep repeats from folding.
func cause(err error) error {
	if failure, _ := errors.AsType[*net.OpError](err); failure != nil {
		return failure.Err
	}
	return err
}

// note records how something went.
func (l *Log) note(target, detail string, err error) {
	event := Event{Outcome: Allowed, Target: target, Detail: detail}
	if refused, _ := errors.AsType[*refusal](err); refused != nil {
		event = Event{Refused, target, refused.reason, refused.remedy}
	} else if err != nil {
		event = Event{Outcome: Failed, Target: target, Detail: fmt.Sprintf("%.300s", cause(err))}
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.entries[event] == nil && l.sizes[event.Outcome] >= mostEntries {
		event = Event{Outcome: event.Outcome, Target: Others, Detail: "the log is full"}
	}
	if l.entries[event] == nil {
		l.entries[event] = &Entry{Event: event, First: time.Now()}
		l.sizes[event.Outcome]++
	}
	l.entries[event].Count++
	l.entries[event].Last = time.Now()
	select {
	case l.changed <- struct{}{}:
	default:
	}
}
