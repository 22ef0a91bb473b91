package main

import (
	"cmp"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
)

const chartWidth = 7 * vg.Inch

var (
	ourColor  = color.RGBA{R: 0x1f, G: 0x6f, B: 0xd0, A: 0xff}
	peerColor = color.Gray{Y: 0xa8}
)

func init() {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
}

type chart struct {
	file, title, axis string
	draw              drawing
}

// drawing fills a plot, and returns its height: zero if there is nothing to show.
type drawing func(p *plot.Plot, r results, axis string) (vg.Length, error)

// save leaves an earlier chart alone if this run has no figures for it.
func (c chart) save(r results, dir, format string) error {
	p := plot.New()
	p.Title.Text, p.Title.Padding = c.title, 8
	height, err := c.draw(p, r, c.axis+" (more is better)")
	if err != nil || height == 0 {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return p.Save(chartWidth, height, filepath.Join(dir, c.file+"."+format))
}

// perSecond turns nanoseconds for a call into calls a second, counted in units.
func perSecond(unit float64) func(float64) float64 {
	return func(ns float64) float64 { return 1e9 / ns / unit }
}

type bar struct {
	label string
	value float64
}

// bars draws one bar for each name that fits a pattern, labelled by its group.
func bars(pattern, unit string, scale func(float64) float64) drawing {
	return func(p *plot.Plot, r results, axis string) (vg.Length, error) {
		var all []bar
		for _, match := range r.matching(pattern) {
			all = append(all, bar{match[1], scale(r.median(figure{match[0], unit}))})
		}
		return drawBars(p, axis, all)
	}
}

func hitRatioBars(p *plot.Plot, r results, axis string) (vg.Length, error) {
	var all []bar
	for _, unit := range hitUnits {
		if mean := r.median(figure{"Traces/mean", unit}); !math.IsNaN(mean) {
			all = append(all, bar{strings.Replace(unitWords.Replace(unit), "local", us, 1), mean})
		}
	}
	return drawBars(p, axis, all)
}

func drawBars(p *plot.Plot, axis string, all []bar) (vg.Length, error) {
	if len(all) == 0 {
		return 0, nil
	}
	slices.SortFunc(all, func(a, b bar) int { return cmp.Compare(a.value, b.value) })
	var names []string
	var ends plotter.XYLabels
	for i, b := range all {
		drawn, err := plotter.NewBarChart(plotter.Values{b.value}, 16)
		if err != nil {
			return 0, err
		}
		drawn.Horizontal, drawn.XMin, drawn.Color, drawn.LineStyle.Width = true, float64(i), peerColor, 0
		if strings.HasPrefix(b.label, us) {
			drawn.Color = ourColor
		}
		p.Add(drawn)
		names = append(names, "  "+b.label+" ")
		ends.XYs, ends.Labels = append(ends.XYs, plotter.XY{X: b.value, Y: float64(i)}), append(ends.Labels, number(b.value))
	}
	labels, err := plotter.NewLabels(ends)
	if err != nil {
		return 0, err
	}
	labels.Offset.X = 4
	for i := range labels.TextStyle {
		labels.TextStyle[i].YAlign = text.YCenter
	}
	p.Add(labels)
	p.NominalY(names...)
	p.X.Label.Text, p.X.Min, p.X.Max = axis, 0, 1.1*p.X.Max
	return vg.Length(75 + 23*len(all)), nil
}

// lines draws the times of the names that fit a pattern: its first group is x, and its second the line.
func lines(pattern, xAxis string, scale func(float64) float64) drawing {
	return func(p *plot.Plot, r results, axis string) (vg.Length, error) {
		var names []string
		var ticks plot.ConstantTicks
		points := map[string]plotter.XYs{}
		for _, match := range r.matching(pattern) {
			x, err := strconv.ParseFloat(match[1], 64)
			if err != nil {
				return 0, err
			}
			if points[match[2]] == nil {
				names = append(names, match[2])
			}
			points[match[2]] = append(points[match[2]], plotter.XY{X: math.Log2(x), Y: scale(r.median(figure{match[0], "ns/op"}))})
			if tick := (plot.Tick{Value: math.Log2(x), Label: number(x)}); !slices.Contains(ticks, tick) {
				ticks = append(ticks, tick)
			}
		}
		if len(names) == 0 {
			return 0, nil
		}
		for i, name := range names {
			line, marks, err := plotter.NewLinePoints(points[name])
			if err != nil {
				return 0, err
			}
			line.Color, line.Width, line.Dashes = color.Gray{Y: 0x60}, 1.2, plotutil.Dashes(i)
			if name == us {
				line.Color, line.Width = ourColor, 2.5
			}
			marks.Color, marks.Shape, marks.Radius = line.Color, plotutil.Shape(i), 3.5
			p.Add(line, marks)
			p.Legend.Add(name, line, marks)
		}
		p.X.Label.Text, p.X.Tick.Marker = xAxis, ticks
		p.Y.Label.Text, p.Y.Min, p.Y.Max = axis, 0, 1.1*p.Y.Max
		p.Legend.Top, p.Legend.Left, p.Legend.XOffs = true, true, 10
		return 4.2 * vg.Inch, nil
	}
}
