package sandform

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// DefaultWatchInterval is how often Watch looks for what no event announces.
const DefaultWatchInterval = 15 * time.Second

const (
	// burst is how long the events of one action get to arrive, so that one look takes them all in.
	burst = 300 * time.Millisecond
	// retry is the wait for a lost site, or for an apply to end.
	retry = time.Second
)

// WatchOptions say what to watch, and whom to tell.
type WatchOptions struct {
	Plan plan.Options
	// Interval is the longest time between two looks.
	Interval time.Duration
	// Found is given the first look, and then each that has new findings, with only those. Its error ends the watch.
	Found func(*plan.Document) error
	// Settled, if set, is told of a resource that no longer has any finding.
	Settled func(schema.Address)
	// Trouble, if set, is told why a later look has failed, once for each cause, and nil when one succeeds again.
	Trouble func(error)
}

// Watch checks for drift at each event of the project's sites, and at an interval, until ctx ends; then it returns nil.
// It reads the configuration afresh each time. Only a failure of the first look ends it.
func Watch(ctx context.Context, source Source, options WatchOptions) error {
	ctx, cancel := context.WithCancel(ctx)
	options.Plan.DriftOnly, options.Interval, source.Ask = true, cmp.Or(options.Interval, DefaultWatchInterval), askOnce(source.Ask)
	w := &watcher{WatchOptions: options, source: source, changed: make(chan struct{}, 1), followed: map[[2]string]bool{}}
	defer w.followers.Wait()
	defer cancel()
	for {
		wait := w.Interval
		switch document, err := w.look(ctx); {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errChanging):
			wait = min(wait, retry)
		case err != nil && !w.started:
			return err
		case err != nil:
			w.complain(err)
			wait = min(wait, 5*retry)
		default:
			if err := w.report(document); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		case <-w.changed:
			pause(ctx, burst)
		}
	}
}

type watcher struct {
	WatchOptions
	source   Source
	started  bool
	reported plan.Reported
	trouble  string

	changed   chan struct{}
	followed  map[[2]string]bool // by site and project
	followers sync.WaitGroup
}

func askOnce(ask func(name, description string) (string, error)) func(name, description string) (string, error) {
	if ask == nil {
		return nil
	}
	answers := map[string]func() (string, error){}
	return func(name, description string) (string, error) {
		if answers[name] == nil {
			answers[name] = sync.OnceValues(func() (string, error) { return ask(name, description) })
		}
		return answers[name]()
	}
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}

// errChanging means that an apply overlapped a look, which then says nothing about drift.
var errChanging = errors.New("the project is being changed")

// look connects anew, as a runtime remembers what it has seen.
func (w *watcher) look(ctx context.Context) (*plan.Document, error) {
	select {
	case <-w.changed: // this look takes it in
	default:
	}
	config, err := w.source.load(schema.Options{})
	if err != nil {
		return nil, err
	}
	records := map[sandbox.Runtime][]byte{}
	s := &sites{lock: func(ctx context.Context, runtime sandbox.Runtime) error {
		record, err := recordAtRest(ctx, runtime)
		if err == nil {
			records[runtime] = record
		}
		return err
	}}
	defer s.close()
	review, err := s.review(ctx, config, w.Plan)
	// A whole apply may have come and gone meanwhile, but not without writing a record.
	for runtime, before := range records {
		if after, failure := recordAtRest(ctx, runtime); failure != nil {
			return nil, failure
		} else if !bytes.Equal(before, after) {
			return nil, errChanging
		}
	}
	if err != nil {
		return nil, err
	}
	for _, v := range s.found {
		site, runtime := v.Name, v.runtime
		if _, announces := runtime.(sandbox.Announcer); announces && !w.followed[[2]string{site, config.Project.Name}] {
			w.followed[[2]string{site, config.Project.Name}] = true
			w.followers.Go(func() { w.follow(ctx, v.route) })
		}
	}
	return review.Document(), nil
}

func recordAtRest(ctx context.Context, runtime sandbox.Runtime) ([]byte, error) {
	if reader, tells := runtime.(sandbox.LockReader); tells {
		if held, err := reader.Locked(ctx); held || err != nil {
			return nil, cmp.Or(err, errChanging)
		}
	}
	return runtime.ReadRecord(ctx)
}

// follow passes a site's events on, through any restarts. What it misses in one, the look after it finds.
func (w *watcher) follow(ctx context.Context, to route) {
	changed := func() {
		select {
		case w.changed <- struct{}{}:
		default:
		}
	}
	for ; ctx.Err() == nil; pause(ctx, retry) {
		if runtime, err := to.connect(ctx); err == nil {
			_ = runtime.(sandbox.Announcer).Announce(ctx, changed) // the look that follows says what is wrong
			runtime.Close()
			changed()
		}
	}
}

func (w *watcher) complain(err error) {
	cause := ""
	if err != nil {
		cause = err.Error()
	}
	if cause != w.trouble && w.Trouble != nil {
		w.Trouble(err)
	}
	w.trouble = cause
}

func (w *watcher) report(document *plan.Document) error {
	w.complain(nil)
	news, settled := w.reported.News(document)
	for _, address := range settled {
		if w.Settled != nil {
			w.Settled(address)
		}
	}
	if w.started && len(news.ResourceDrift)+len(news.BaselineDrift) == 0 {
		return nil
	}
	w.started = true
	return w.Found(news)
}
