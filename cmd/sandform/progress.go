package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sandform/sandform/apply"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/schema"
)

// progress shows an apply's events: redrawn in place on a terminal, as plain lines otherwise.
type progress struct {
	out          *os.File
	live, colour bool

	mutex   sync.Mutex
	working []*task
	drawn   int // lines to erase before printing
	ticker  *time.Timer
}

type task struct {
	address      schema.Address
	verb, detail string
	began, told  time.Time
}

func newProgress(out *os.File, colour bool) *progress {
	return &progress{out: out, colour: colour, live: isTerminal(out) && os.Getenv("TERM") != "dumb"}
}

var verbs = map[plan.Action][2]string{
	plan.Create: {"creating", "created"}, plan.Update: {"updating", "updated"}, plan.Replace: {"replacing", "replaced"},
	plan.Delete: {"destroying", "destroyed"}, apply.Push: {"pushing", "pushed"}, plan.Forget: {"forgetting", "forgotten"},
	apply.Soak: {"soaking", "soaked"}, apply.Undo: {"putting back", "put back"},
}

func (p *progress) show(event apply.Event) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	at := slices.IndexFunc(p.working, func(t *task) bool { return t.address == event.Address })
	switch event.Stage {
	case apply.Started:
		p.working = append(p.working, &task{address: event.Address, verb: verbs[event.Action][0], began: time.Now()})
		if !p.live {
			p.print(render.Plain, fmt.Sprintf("%s: %s", event.Address, verbs[event.Action][0]))
		}
	case apply.Working:
		t := p.working[at]
		// A count of bytes changes all the time, and gets a plain line only now and then.
		sameStep := firstWord(t.detail) == firstWord(event.Detail) && firstWord(event.Detail) != "step"
		if !p.live && t.detail != event.Detail && (!sameStep || time.Since(t.told) > 5*time.Second) {
			p.print(render.Plain, fmt.Sprintf("%s: %s", event.Address, event.Detail))
			t.told = time.Now()
		}
		t.detail = event.Detail
		return
	default:
		p.working = slices.Delete(p.working, at, at+1)
		style, outcome := render.Green, verbs[event.Action][1]
		if event.Stage == apply.Failed {
			style, outcome = render.Red, "failed"
		}
		p.print(style, fmt.Sprintf("%s: %s (%.1fs)", event.Address, outcome, event.Elapsed.Seconds()))
	}
	p.redraw()
}

func firstWord(text string) string {
	word, _, _ := strings.Cut(text, " ")
	return word
}

// note prints a line among the events.
func (p *progress) note(text string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.print(render.Yellow, text)
	p.redraw()
}

func (p *progress) print(style render.Style, line string) {
	fmt.Fprintln(p.out, p.erase()+style.Paint(p.colour, printable.Line(line)))
}

func (p *progress) erase() string {
	if p.drawn == 0 {
		return ""
	}
	up := p.drawn
	p.drawn = 0
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", up)
}

func (p *progress) redraw() {
	if !p.live {
		return
	}
	width, height, err := term.GetSize(int(p.out.Fd()))
	if err != nil || width == 0 {
		width, height = 80, 24
	}
	const spinner = `|/-\`
	frame := p.erase()
	for _, t := range p.working[:min(len(p.working), max(height-2, 1))] {
		elapsed := time.Since(t.began)
		line := fmt.Sprintf("%c %s: %s (%.0fs) %s", spinner[elapsed/(100*time.Millisecond)%4], t.address, t.verb, elapsed.Seconds(), t.detail)
		// With wrapping off, a long line stays one line, however wide its characters are.
		characters := []rune(printable.Line(line))
		frame += "\x1b[?7l" + string(characters[:min(len(characters), width)]) + "\x1b[?7h\n"
		p.drawn++
	}
	fmt.Fprint(p.out, frame)

	if p.ticker != nil {
		p.ticker.Stop()
	}
	if len(p.working) > 0 {
		p.ticker = time.AfterFunc(100*time.Millisecond, func() {
			p.mutex.Lock()
			defer p.mutex.Unlock()
			p.redraw()
		})
	}
}
