package docker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// UnreachableError means that the engine stopped answering. What it was last asked may or may not have been done.
type UnreachableError struct {
	Host string
	how  string
	// dropped is set where the connection broke, and the engine may be well.
	dropped bool
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("the Docker engine at %s %s; once it answers, run the command again", e.Host, e.how)
}

func wasDropped(err error) bool {
	unreachable, is := errors.AsType[*UnreachableError](err)
	return is && unreachable.dropped
}

// pulse tells an engine that hangs from one that has a long job: only the first misses its pings.
type pulse struct {
	host string
	ping func(context.Context) error
	// quiet is how long a wait goes unquestioned. A ping gets twice that, and two in a row must fail.
	quiet time.Duration
	heard atomic.Bool

	mutex   sync.Mutex
	waiting int
	beating bool
	alive   context.Context //nolint:containedctx // it ends every wait at once
	giveUp  context.CancelCauseFunc
}

func (p *pulse) dropped() error {
	return &UnreachableError{Host: p.host, how: "broke the connection, as it does when it restarts", dropped: true}
}

// guard returns a context that ends with an *UnreachableError if the engine hangs, or is known to, before release is called.
func (p *pulse) guard(ctx context.Context) (_ context.Context, release context.CancelCauseFunc) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.alive == nil {
		p.alive, p.giveUp = context.WithCancelCause(context.Background())
	}
	if p.waiting++; !p.beating {
		p.beating = true
		go p.beat()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	alive := p.alive
	if alive.Err() != nil {
		cancel(context.Cause(alive))
	}
	stop := context.AfterFunc(alive, func() { cancel(context.Cause(alive)) })
	leave := sync.OnceFunc(func() {
		stop()
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.waiting--
	})
	return ctx, func(cause error) { leave(); cancel(cause) }
}

func (p *pulse) beat() {
	for needed := true; needed; {
		p.heard.Store(false)
		time.Sleep(p.quiet)
		hangs := p.questions() && p.misses() && p.misses()

		p.mutex.Lock()
		if hangs {
			p.giveUp(&UnreachableError{Host: p.host, how: fmt.Sprintf("has not answered for %s", 5*p.quiet)})
		} else if p.alive.Err() != nil {
			p.alive, p.giveUp = context.WithCancelCause(context.Background())
		}
		p.beating = p.waiting > 0
		needed = p.beating
		p.mutex.Unlock()
	}
}

func (p *pulse) questions() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return !p.heard.Load() && (p.waiting > 0 || p.alive.Err() != nil)
}

// misses is false for a ping that is refused: then what waits has failed by itself, or has a connection that still works.
func (p *pulse) misses() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 2*p.quiet)
	defer cancel()
	return p.ping(ctx) != nil && ctx.Err() != nil && !p.heard.Load()
}
