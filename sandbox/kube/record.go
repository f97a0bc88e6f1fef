package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A record is the ConfigMaps PROJECT.record-SERIAL-PART. Part 0 is written last, and says how many there are.

const dataKey = "data"

func (c *cluster) recordName(serial, part int) string {
	return c.supportName(roleRecord, fmt.Sprint(serial, "-", part))
}

// recordPart reads a name that recordName gave.
func (c *cluster) recordPart(name string) (serial, part int, ok bool) {
	_, err := fmt.Sscanf(strings.TrimPrefix(name, c.supportName(roleRecord, "")), "-%d-%d", &serial, &part)
	return serial, part, err == nil && name == c.recordName(serial, part)
}

func (c *cluster) ReadRecord(ctx context.Context) ([]byte, error) {
	for attempt := 1; ; attempt++ {
		record, err := c.readNewest(ctx)
		if !apierrors.IsNotFound(err) || attempt == attempts { // an apply may have just cleared it away
			return record, err
		}
	}
}

func (c *cluster) readNewest(ctx context.Context) (record []byte, err error) {
	found, err := list[header](ctx, c, configMaps, c.ours(roleRecord))
	newest, parts := -1, 0
	for _, h := range found {
		if serial, part, ok := c.recordPart(h.Metadata.Name); ok && part == 0 && serial > newest {
			newest = serial
			parts, _ = strconv.Atoi(h.Metadata.Annotations[noteParts])
			parts = max(parts, 1)
		}
	}
	for i := range parts {
		part, err := get[configMap](ctx, c, configMaps, c.recordName(newest, i))
		if err != nil {
			return nil, fmt.Errorf("reading the record: %w", err)
		}
		record = append(record, part.BinaryData[dataKey]...)
	}
	return record, err
}

func (c *cluster) WriteRecord(ctx context.Context, serial int, record []byte) error {
	parts := slices.Collect(slices.Chunk(record, partSize))
	for i, data := range slices.Backward(parts) {
		part := configMap{header: c.header(configMaps, roleRecord, c.recordName(serial, i)), BinaryData: map[string][]byte{dataKey: data}}
		part.Metadata.Annotations[noteParts] = strconv.Itoa(len(parts))
		if _, err := c.apply(ctx, part); err != nil {
			return err
		}
	}
	return c.deleteRecords(ctx, func(other int) bool { return other < serial-1 })
}

func (c *cluster) DeleteRecords(ctx context.Context) error {
	return c.deleteRecords(ctx, func(int) bool { return true })
}

// deleteRecords goes oldest first, and part 0 first, so that a kill leaves neither an older record nor half of one.
func (c *cluster) deleteRecords(ctx context.Context, doomed func(serial int) bool) error {
	found, err := list[header](ctx, c, configMaps, c.ours(roleRecord))
	var parts [][]int
	for _, h := range found {
		if serial, part, ok := c.recordPart(h.Metadata.Name); ok && doomed(serial) {
			parts = append(parts, []int{serial, part})
		}
	}
	slices.SortFunc(parts, slices.Compare)
	for _, part := range parts {
		err = errors.Join(err, c.remove(ctx, configMaps, c.recordName(part[0], part[1])))
	}
	return err
}

func (c *cluster) ReadGate(ctx context.Context) ([]byte, error) {
	gate, err := get[configMap](ctx, c, configMaps, c.supportName(roleGate, ""))
	if err != nil {
		return nil, unlessGone(err)
	}
	return append([]byte{}, gate.BinaryData[dataKey]...), nil // one that was emptied is damaged, not absent
}

func (c *cluster) WriteGate(ctx context.Context, gate []byte) error {
	name := c.supportName(roleGate, "")
	if gate == nil {
		return c.remove(ctx, configMaps, name)
	}
	_, err := c.apply(ctx, configMap{header: c.header(configMaps, roleGate, name), BinaryData: map[string][]byte{dataKey: gate}})
	return err
}
