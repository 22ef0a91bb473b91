package main

import (
	"cmp"
	"image/color"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// The peers' lines cross and overlap, so they differ in shade as well as in dashes.
var peerLines = []draw.LineStyle{
	{Color: color.Gray{Y: 0x20}, Width: 1.2},
	{Color: color.Gray{Y: 0x50}, Width: 1.4, Dashes: []vg.Length{1.5, 2}},
	{Color: peerColor, Width: 1.6, Dashes: []vg.Length{6, 2}},
}

func lineStyles(matches [][]string) (styles []draw.LineStyle) {
	peers := 0
	for _, match := range matches {
		switch {
		case match[1] == us:
			styles = append(styles, draw.LineStyle{Color: ourColor, Width: 2.5})
		case strings.HasPrefix(match[1], us):
			styles = append(styles, draw.LineStyle{Color: ourColor, Width: 1.4, Dashes: []vg.Length{4, 2}})
		default:
			styles = append(styles, peerLines[peers%len(peerLines)])
			peers++
		}
	}
	return styles
}

// overTime returns the figures whose units are the given one, "@" and a time.
func (r results) overTime(name, unit string) (points plotter.XYs) {
	for f := range r.samples {
		at, ok := strings.CutPrefix(f.unit, unit+"@")
		if x, err := strconv.ParseFloat(at, 64); ok && err == nil && f.name == name {
			points = append(points, plotter.XY{X: x, Y: r.median(f)})
		}
	}
	slices.SortFunc(points, func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
	return points
}

// outageTimeline draws answers, loads and stale answers above each other, on one axis of time.
func outageTimeline(p *plot.Plot, r results, _ string) (vg.Length, error) {
	matches := r.matching(outage)
	if len(matches) == 0 {
		return 0, nil
	}
	at := func(event string) float64 { return r.median(figure{matches[0][0], event + "-s"}) }
	faults := []period{{"Redis frozen", at("freeze"), at("thaw")}, {"deletes lost, then failover", at("deletes"), at("failover")}}
	styles := lineStyles(matches)
	var all stack
	for _, each := range []struct{ unit, axis string }{{"answers/s", "answers a second"}, {"loads/s", "database loads a second"}, {"stale/s", "stale answers a second"}} {
		panel := plot.New()
		for _, fault := range faults {
			if len(all) > 0 {
				fault.label = ""
			}
			panel.Add(fault)
		}
		for i, match := range matches {
			line, err := plotter.NewLine(r.overTime(match[0], each.unit))
			if err != nil {
				return 0, err
			}
			line.LineStyle = styles[i]
			panel.Add(line)
			if each.unit == "stale/s" { // which is empty on the left
				panel.Legend.Add(match[1], line)
			}
		}
		panel.Y.Label.Text, panel.X.Min, panel.Y.Min, panel.Y.Max = each.axis, 0, 0, 1.2*max(1, panel.Y.Max)
		panel.X.Tick.Marker, panel.Y.Tick.Marker = plot.TickerFunc(everySecond), plot.TickerFunc(plainTicks)
		panel.Legend.Top, panel.Legend.Left, panel.Legend.XOffs = true, true, 10
		all = append(all, []*plot.Plot{panel})
	}
	all[len(all)-1][0].X.Label.Text = "seconds"
	p.HideAxes()
	p.Add(all)
	return 8 * vg.Inch, nil
}

func everySecond(_, most float64) (ticks []plot.Tick) {
	for at := 0.0; at <= most; at++ {
		ticks = append(ticks, plot.Tick{Value: at, Label: number(at)})
	}
	return ticks
}

// plainTicks writes numbers as the tables do.
func plainTicks(least, most float64) []plot.Tick {
	ticks := plot.DefaultTicks{}.Ticks(least, most)
	for i, tick := range ticks {
		if !tick.IsMinor() {
			ticks[i].Label = number(tick.Value)
		}
	}
	return ticks
}

// stack is rows of one plot each.
type stack [][]*plot.Plot

func (s stack) Plot(c draw.Canvas, _ *plot.Plot) {
	for i, row := range plot.Align(s, draw.Tiles{Rows: len(s), Cols: 1, PadY: 10, PadRight: 8}, c) {
		s[i][0].Draw(row[0])
	}
}

// period shades a stretch of time.
type period struct {
	label    string
	from, to float64
}

func (s period) Plot(c draw.Canvas, p *plot.Plot) {
	x, _ := p.Transforms(&c)
	left, right := x(s.from), x(s.to)
	c.FillPolygon(color.Gray{Y: 0xf0}, []vg.Point{{X: left, Y: c.Min.Y}, {X: right, Y: c.Min.Y}, {X: right, Y: c.Max.Y}, {X: left, Y: c.Max.Y}})
	style := p.Legend.TextStyle
	style.XAlign, style.YAlign = text.XCenter, text.YTop
	c.FillText(style, vg.Point{X: (left + right) / 2, Y: c.Max.Y - 2}, s.label)
}
