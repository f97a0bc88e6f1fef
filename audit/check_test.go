package audit

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sandform/sandform/schema"
)

// timeline is a sandbox whose contents follow from how often, and how late, it is looked at.
type timeline struct {
	at    func(look int, elapsed time.Duration) (Snapshot, error)
	start time.Time
	looks int
}

func (l *timeline) Capture(context.Context, string, *schema.Sandbox) (Snapshot, error) {
	if l.looks++; l.looks == 1 {
		l.start = time.Now()
	}
	return l.at(l.looks, time.Since(l.start))
}

// inTurn shows each snapshot once and then the last for good. A nil one fails.
func inTurn(looks ...*Snapshot) *timeline {
	return &timeline{at: func(look int, _ time.Duration) (Snapshot, error) {
		if snapshot := looks[min(look, len(looks))-1]; snapshot != nil {
			return *snapshot, nil
		}
		return Snapshot{}, errors.New("no answer")
	}}
}

func baselineOf(s Snapshot) *Baseline { return NewBaseline(map[schema.Address]Snapshot{worker: s}) }

func TestCheckReportsWhatPersists(t *testing.T) {
	server, log := Process{Name: "server", Path: "/bin/server", UID: 1}, fileAt("/log", "").volatile()
	approved := Snapshot{Files: []File{fileAt("/tmp/kept", "1"), log}, Processes: []Process{server}}
	with := func(files ...File) *Snapshot { return &Snapshot{Files: append(files, fileAt("/tmp/kept", "1"))} }
	running := func(process Process) *Snapshot { return &Snapshot{Files: with().Files, Processes: []Process{process}} }
	planted, setuidLog := with(fileAt("/tmp/nc", "2")), fileAt("/log", "3")
	setuidLog.Mode = "4755"
	blind := &Snapshot{Uninspected: []Gap{{Kind: KindFile, Name: "/tmp", Reason: "locked"}}}
	const plantedFound = "[{added file /tmp/nc mode 0644}]"

	for name, test := range map[string]struct {
		sandbox *timeline
		want    string
	}{
		"clean":               {inTurn(with(fileAt("/log", "any")), nil), "[]"},
		"passing":             {inTurn(planted, planted, with()), "[]"},
		"staying":             {inTurn(planted), plantedFound},
		"after a failure":     {inTurn(nil, planted), plantedFound},
		"before failures":     {inTurn(planted, nil), plantedFound},
		"between gaps":        {inTurn(blind, planted, blind, planted), plantedFound},
		"failing":             {inTurn(nil), "[{uninspected file / no answer}]"},
		"a gap":               {inTurn(blind), "[{uninspected file /tmp locked}]"},
		"removed":             {inTurn(&Snapshot{}), "[{removed file /tmp/kept }]"},
		"gone with its tmpfs": {inTurn(&Snapshot{Vanished: map[string]bool{"/tmp": true}}), "[]"},
		"gone from a volume": {
			inTurn(&Snapshot{Vanished: map[string]bool{"/tmp": true, "/tmp/kept": false}}), "[{removed file /tmp/kept }]",
		},
		"a volatile file's mode": {inTurn(with(setuidLog)), "[{changed file /log mode 4755, was 0644}]"},
		"short runs":             {inTurn(running(Process{Identity: "1"}), running(Process{Identity: "2"})), "[]"},
		"another user":           {inTurn(running(Process{Name: "server", Path: "/bin/server"})), "[{added process server user 0}]"},
		"an impostor": {
			inTurn(running(Process{Name: "server", Path: "/tmp/x", UID: 1})), "[{added process server user 1, from /tmp/x}]",
		},
		"a program that is hidden": {inTurn(running(Process{Name: "server", UID: 1})), "[{uninspected process server user 1; the path"},
	} {
		synctest.Test(t, func(t *testing.T) {
			found, err := Check(t.Context(), test.sandbox, "id", worker, &schema.Sandbox{}, baselineOf(approved))
			if got := fmt.Sprint(found); err != nil || !strings.HasPrefix(got, test.want) {
				t.Errorf("%s: %s, %v", name, got, err)
			}
			if name == "clean" && test.sandbox.looks != 1 {
				t.Errorf("a clean sandbox took %d looks", test.sandbox.looks)
			}
		})
	}
}

func TestGateWaitsForTheBaselinesFiles(t *testing.T) {
	approved := Snapshot{Files: []File{fileAt("/ready", "1")}}
	for writtenAfter, departures := range map[time.Duration]int{3 * time.Second: 0, time.Minute: 1} {
		synctest.Test(t, func(t *testing.T) {
			slow := &timeline{at: func(_ int, elapsed time.Duration) (Snapshot, error) {
				if elapsed < writtenAfter {
					return Snapshot{}, nil
				}
				return approved, nil
			}}
			found, err := Gate(t.Context(), slow, "id", worker, &schema.Sandbox{}, baselineOf(approved))
			if err != nil || len(found) != departures {
				t.Errorf("written after %s: %v, %v", writtenAfter, found, err)
			}
		})
	}
}

func TestRecordTellsStartingUpFromKeepingBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		aged := func(path, content string, age time.Duration) File {
			file := fileAt(path, content)
			file.Age = age + 1
			return file
		}
		busy := &timeline{at: func(look int, elapsed time.Duration) (s Snapshot, _ error) {
			s.Files = []File{
				aged("/log", strconv.Itoa(int(elapsed/(2*time.Second))), elapsed%(2*time.Second)),
				aged("/ignored/log", strconv.Itoa(look), 0),
			}
			if look > 1 {
				s.Files = append(s.Files, aged("/config", strconv.Itoa(min(look, 4)), elapsed))
			}
			if look == 3 {
				s.Files = append(s.Files, aged("/lock", "", 0))
				s.Processes = []Process{{Name: "date", Path: "/bin/date"}, {Name: "ending"}, {Name: "job", Path: "/opt/job"}}
				s.Ports = []Port{{Protocol: "udp", Number: 40000}}
			}
			return s, nil
		}}
		spec := &schema.Sandbox{Audit: &schema.Audit{Ignore: []schema.Pattern{"/ignored"}, AllowProcesses: []schema.Pattern{"/opt/*"}}}
		got, err := Record(t.Context(), busy, "id", spec)
		want := Snapshot{
			Files:     []File{fileAt("/config", "4"), fileAt("/lock", "").volatile(), fileAt("/log", "").volatile()},
			Processes: []Process{{Name: "date", Path: "/bin/date"}},
		}
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%v\n%s", err, diff)
		}

		start := time.Now()
		if _, err := Record(t.Context(), inTurn(&Snapshot{}), "id", spec); err != nil || time.Since(start) > 600*time.Millisecond {
			t.Errorf("a quiet sandbox took %s: %v", time.Since(start), err)
		}
		blind := &Snapshot{Uninspected: []Gap{{Kind: KindFile, Name: "/\x1b", Reason: "locked"}}}
		_, err = Record(t.Context(), inTurn(blind), "id", spec)
		if err == nil || !strings.Contains(err.Error(), `/\x1b cannot be inspected`) {
			t.Errorf("with a gap: %v", err)
		}
	})
}
