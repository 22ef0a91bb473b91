package avalanche_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// otherTags returns tags that no row has.
func otherTags(from, to int) (tags []string) {
	for i := from; i < to; i++ {
		tags = append(tags, "other:"+strconv.Itoa(i))
	}
	return tags
}

func TestALongUpdateWithManyTagsDropsNothingElse(t *testing.T) {
	long(t)
	t.Parallel()
	testRepeats(t, func(writer *node, tag string) {
		must(t, writer.Update(ctx, func(context.Context) error {
			time.Sleep(5 * time.Second)
			return nil
		}, tiered.Tags(append(otherTags(1, 2000), tag)...)))
	})
}

func TestAHotTagDropsNothingElse(t *testing.T) {
	long(t)
	testRepeats(t, func(writer *node, tag string) {
		const writers, times = 34, 1000
		var running sync.WaitGroup
		for range writers {
			running.Go(func() {
				for range times {
					writer.invalidate(tiered.Tags(tag))
				}
			})
		}
		running.Wait()
	})
}

// testRepeats has repeat invalidate the tag of rows 10 to 19, many times over.
func testRepeats(t *testing.T, repeat func(writer *node, tag string)) {
	db := tableOn(t, redistest.StartReal(t), tagged)
	writer, reader := db.join(), db.join()
	changed, rest := span(0, 20), span(20, 520)
	db.warm(slices.Concat(changed, rest), reader)

	// If the repeats used up Redis's memory of tags, it would forget this one, which is younger than every row.
	db.write(changed...)
	writer.invalidate(tiered.Tags(tagOf(0)))
	repeat(writer, tagOf(10))
	awaitHealthy(writer, reader)

	newcomer := db.observer()
	atMost(t, "of 500 other rows, loaded by a node that had them", reader.read(rest).loaded, 0)
	atMost(t, "of 500 other rows, loaded by a new node", newcomer.read(rest).loaded, 0)
	atMost(t, "old rows", newcomer.read(changed).old+reader.read(changed).old, 0)
}

// Redis remembers 32,768 tags. Of the 40,000 here, it can forget only those from before the young rows.
func TestForgettingTagsDropsOnlyOlderEntries(t *testing.T) {
	long(t)
	db := tableOn(t, redistest.StartReal(t), tagged)
	writer, reader := db.join(), db.join()
	invalidateOthers := func(from, to int) {
		for tags := range slices.Chunk(otherTags(from, to), 500) {
			writer.invalidate(tiered.Tags(tags...))
		}
		awaitHealthy(writer)
		pause(settlingTime) // for the second deletes
		awaitHealthy(writer)
	}
	changed, young := span(0, 10), span(10, 510)
	db.warm(changed, reader)
	db.write(changed...)
	writer.invalidate(tiered.Tags(tagOf(0)))
	invalidateOthers(0, 10000)
	db.warm(young, reader)
	invalidateOthers(10000, 40000)
	awaitHealthy(reader)

	newcomer := db.observer()
	atMost(t, "of 500 young rows, loaded by a node that had them", reader.read(young).loaded, 0)
	atMost(t, "of 500 young rows, loaded by a new node", newcomer.read(young).loaded, 0)
	atMost(t, "old rows of a forgotten tag", newcomer.read(changed).old+reader.read(changed).old, 0)
}

// manyTagged returns 1,000 rows with 200 tags each, and no tag in common.
func manyTagged() (ids []int, opts options) {
	const rows, tagsPerRow = 1000, 200
	tags := slices.Collect(slices.Chunk(otherTags(0, rows*tagsPerRow), tagsPerRow))
	return span(0, rows), options{Tags: func(id, _ int) []string { return tags[id] }}
}

// writeUnrelatedTag makes nodes that join later ask about every tag, since they cannot know which one changed.
func (db *table) writeUnrelatedTag() { db.observer().invalidate(tiered.Tags("unrelated")) }

func TestValuesWithManyTagsAllHit(t *testing.T) {
	long(t)
	ids, opts := manyTagged()
	runTrials(t, func(tr *trial) {
		db := tr.table(opts)
		db.warm(ids)
		atMost(tr, "of 1,000 rows, loaded by a new node", db.join().read(ids).loaded, 0)
		db.writeUnrelatedTag()
		atMost(tr, "the same after an unrelated write", db.join().read(ids).loaded, 0)
	})
}

// Monitoring slows Redis severalfold, so the nodes here are observers.
func TestValuesWithManyTagsTakeOnlySmallCommands(t *testing.T) {
	long(t)
	// Each is about 10 ms of Redis's time: a call from a script takes up to 2 µs, and an argument up to 0.5 µs.
	const maxCalls, maxWords = 5000, 20000
	ids, opts := manyTagged()
	server := redistest.StartReal(t)
	db := tableOn(t, server, opts)
	measure := func(phase string) {
		n := db.observer()
		var calls, words int
		for _, command := range server.Monitor(func() { n.read(ids) }) {
			calls, words = max(calls, command.Calls), max(words, command.Words)
		}
		atMost(t, phase+": most calls in one script", calls, maxCalls)
		atMost(t, phase+": most arguments in one command, with those of its calls", words, maxWords)
	}
	measure("storing")
	measure("fetching")
	db.writeUnrelatedTag()
	measure("checking tags")
}
