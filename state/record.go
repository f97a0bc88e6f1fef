// Package state holds the record of what was applied at a site, its history,
// and the contract of the site's lock. It imports schema and no runtime.
package state

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/sandform/sandform/schema"
)

// Version is the format of the records that this build writes.
const Version = 1

// Record is what the last apply left at one site.
type Record struct {
	Version int `json:"version"`
	// Serial counts the records written at the site. It is 0 where there is none.
	Serial int `json:"serial"`
	// Site is what Sites calls this record's own, which may be reached under another name by now.
	Site string `json:"site,omitempty"`
	// Sites spells out all of the project's sites, so that dropping one orphans nothing.
	Sites     []string                  `json:"sites,omitempty"`
	Resources map[schema.Address]*Entry `json:"resources,omitempty"`
	Outputs   map[string]Output         `json:"outputs,omitempty"`
	// Guardrails are those last applied.
	Guardrails *schema.Guardrails `json:"guardrails,omitempty"`
	// Terms are the resources as they were written and approved. They are kept only under an approval rule.
	Terms map[schema.Address]schema.Spec `json:"terms,omitempty"`
	// Spent holds the approvals that have been used, until each expires.
	Spent map[string]time.Time `json:"spent,omitempty"`
	// Forgotten lists the IDs of the objects that a removed block has let go, since their labels cannot change.
	Forgotten []string `json:"forgotten,omitempty"`
	// Previous is the record that a rollback returns to, packed so that no other command pays to read it.
	Previous []byte `json:"previous,omitempty"`
	// Moved lists each address, with its next, that has moved since that record.
	Moved [][2]schema.Address `json:"moved,omitempty"`
	// PreviousImages lists the built images of that record.
	PreviousImages []string `json:"previous_images,omitempty"`
	History        []Event  `json:"history,omitempty"`
}

// Entry is one resource as it was applied.
type Entry struct {
	Spec      schema.Spec      `json:"spec"`
	ID        string           `json:"id,omitempty"`
	DependsOn []schema.Address `json:"depends_on,omitempty"`
	Image     *Image           `json:"image,omitempty"`
	// Kept marks a volume that is no longer wanted, and stays for its data.
	Kept bool `json:"kept,omitempty"`
	// StoppedFor holds what on_drift = "stop" stopped the sandbox for.
	StoppedFor []Finding `json:"stopped_for,omitempty"`
}

// Image is how the site's store knows an image.
type Image struct {
	Ref    string              `json:"ref"`
	Built  bool                `json:"built,omitempty"`
	Config *schema.ImageConfig `json:"config,omitempty"`
}

// Finding is one departure from a baseline.
type Finding struct {
	Change string `json:"change"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
}

// Output is an applied output. A sensitive one has no value here.
type Output struct {
	Value     json.RawMessage `json:"value,omitempty"`
	Sensitive bool            `json:"sensitive,omitempty"`
}

// Event is one apply that changed the record.
type Event struct {
	Serial  int       `json:"serial"`
	Time    time.Time `json:"time"`
	Who     string    `json:"who"`
	Summary string    `json:"summary"`
	// Changes holds the first few, each as a verb and an address.
	Changes []string `json:"changes,omitempty"`
	Failed  bool     `json:"failed,omitempty"`
	// Approvers lists those whose signatures let it happen, each with what they signed for.
	Approvers []string `json:"approvers,omitempty"`
}

// How much history a record carries, since every plan reads it.
const (
	keptEvents      = 100
	changesPerEvent = 10
)

// Source reads a site's newest record.
type Source interface {
	// ReadRecord returns nil where there is none.
	ReadRecord(ctx context.Context) ([]byte, error)
	// ReadGate returns nil where there is none.
	ReadGate(ctx context.Context) ([]byte, error)
}

// Locator is a Source that can say where it keeps things, for a user who has to delete one.
type Locator interface {
	// LocateRecord names the newest, as in "the file PATH".
	LocateRecord(ctx context.Context) string
	LocateGate(ctx context.Context) string
}

// Sink stores a site's records. The caller holds the site's lock.
type Sink interface {
	// WriteRecord adds a record, whole or not at all, and keeps the one before it.
	WriteRecord(ctx context.Context, serial int, record []byte) error
	DeleteRecords(ctx context.Context) error
	// WriteGate keeps the approval rule where it outlives the records. nil removes it.
	WriteGate(ctx context.Context, gate []byte) error
}

// Read returns the site's record, which is empty where there is none.
func Read(ctx context.Context, source Source) (*Record, error) {
	packed, err := source.ReadRecord(ctx)
	if err != nil || packed == nil {
		return &Record{Version: Version}, err
	}
	return decode(packed, func() string {
		if locator, tells := source.(Locator); tells {
			return ", in " + locator.LocateRecord(ctx) + ","
		}
		return ""
	})
}

// Decode opens a stored record.
func Decode(packed []byte) (*Record, error) { return decode(packed, func() string { return "" }) }

func decode(packed []byte, where func() string) (*Record, error) {
	const largest = 1 << 30
	var text []byte
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(reader, largest))
	}
	var record Record
	if err == nil {
		err = json.Unmarshal(text, &record)
	}
	if record.Version > Version {
		return nil, fmt.Errorf("the project's record%s has format %d, and this Sandform reads up to %d; upgrade it", where(), record.Version, Version)
	} else if err == nil && record.Version < 1 {
		err = errors.New("it has no version")
	}
	for address, entry := range record.Resources {
		if entry == nil || entry.Spec.Kind() != address.Kind() || address.Kind() == schema.KindImage && entry.Image == nil {
			err = fmt.Errorf("its entry for %s is incomplete", address)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the project's record%s is damaged (%w); delete it and apply, which loses only history", where(), err)
	}
	return &record, nil
}

// Write stores the record.
func (r *Record) Write(ctx context.Context, sink Sink) error {
	packed, err := r.pack()
	if err != nil {
		return err
	}
	return sink.WriteRecord(ctx, r.Serial, packed)
}

func (r *Record) pack() ([]byte, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(writer).Encode(r), writer.Close())
	return packed.Bytes(), err
}

// Follow makes earlier the record that a rollback returns to.
func (r *Record) Follow(earlier *Record) (err error) {
	r.PreviousImages, r.Moved = earlier.BuiltImages(), nil
	r.Previous, err = (&Record{
		Version: Version, Sites: earlier.Sites, Resources: earlier.Resources, Outputs: earlier.Outputs, Terms: earlier.Terms, Forgotten: earlier.Forgotten,
	}).pack()
	return err
}

// Earlier returns that record. It is empty where there is none.
func (r *Record) Earlier() (*Record, error) {
	if r.Previous == nil {
		return &Record{}, nil
	}
	return Decode(r.Previous)
}

// Failed reports whether the apply that wrote the record stopped short.
func (r *Record) Failed() bool { return len(r.History) > 0 && r.History[len(r.History)-1].Failed }

// Next returns the record that will follow r, for an apply to fill in.
func (r *Record) Next() *Record {
	next := *r
	next.Version, next.Serial = Version, r.Serial+1
	next.Resources = make(map[schema.Address]*Entry, len(r.Resources))
	maps.Copy(next.Resources, r.Resources)
	return &next
}

// Log adds an event to the history, and drops the oldest.
func (r *Record) Log(event Event) {
	event.Serial = r.Serial
	if more := len(event.Changes) - changesPerEvent; more > 0 {
		event.Changes = append(event.Changes[:changesPerEvent:changesPerEvent], fmt.Sprintf("and %d more", more))
	}
	r.History = slices.Concat(r.History[max(len(r.History)+1-keptEvents, 0):], []Event{event})
}

// BuiltImages lists the images that the project built and the record uses.
func (r *Record) BuiltImages() []string {
	var refs []string
	for _, entry := range r.Resources {
		if entry.Image != nil && entry.Image.Built {
			refs = append(refs, entry.Image.Ref)
		}
	}
	return schema.SortSet(refs)
}
