/*-------------------------------------------------------------------------
 *
 * vec_calendar.c
 *	  Kernels for date_trunc, extract, casts among dates and timestamps, and adding intervals.
 *
 * Nothing here knows the calendar.  A result that depends only on the local day comes from the
 * function itself, once for each day.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_calendar.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/vec_expr.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"

/* Within so many days of the year 2000, or months of those, none of these functions fails. */
#define SAFE_DAYS		1000000
#define SAFE_MONTHS		12000

#define CACHED_DAYS		16384

/* A zone's offsets are kept for so many periods, of about 13 days. */
#define CACHED_PERIODS	1024
#define PERIOD_SHIFT	40

#define UNIX_EPOCH		((int64) (UNIX_EPOCH_JDATE - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY)

/* A node's state.  Times and days count from SAFE_DAYS before the year 2000, so that they are positive. */
typedef struct VecCalendar
{
	const pg_tz *zone;
	struct VecPeriod
	{
		int64		from;
		int64		until;
		int64		offset;
	}			periods[CACHED_PERIODS];
	int32		days[CACHED_DAYS];
	int64		results[CACHED_DAYS];
} VecCalendar;

#define ORIGIN		(-SAFE_DAYS * USECS_PER_DAY)

static VecCalendar *
get_calendar(VecExpr *node)
{
	VecCalendar *calendar = node->run->state;

	if (calendar == NULL)
	{
		calendar = node->run->state = MemoryContextAlloc(node->scope->memory, sizeof(VecCalendar));
		calendar->zone = NULL;
	}
	if (calendar->zone != session_timezone)
	{
		memset(calendar, 0, offsetof(VecCalendar, results));
		calendar->zone = session_timezone;
	}
	return calendar;
}

/* Find the zone's offset at a time, and until when that holds.  False if it cannot tell. */
static bool
find_offset(const VecCalendar *calendar, int64 time, struct VecPeriod *period)
{
	int64		shift = (ORIGIN - UNIX_EPOCH) / USECS_PER_SEC;
	pg_time_t	seconds = time / USECS_PER_SEC + shift;
	pg_time_t	boundary;
	long		before;
	long		after;
	int			is_dst;
	int			found = pg_next_dst_boundary(&seconds, &before, &is_dst, &boundary, &after, &is_dst, calendar->zone);

	period->from = time;
	period->until = found > 0 && boundary - seconds < (int64) SECS_PER_DAY * SAFE_DAYS ? (boundary - shift) * USECS_PER_SEC : PG_INT64_MAX;
	period->offset = before * USECS_PER_SEC;
	return found >= 0;
}

/* The local times of an argument, from ORIGIN on and positive, or NULL. */
static const int64 *
local_times(VecExpr *node, int index, const VecValues *vector, VecRows rows)
{
	Oid			type = node->args[index]->type;
	int64		unit = type == DATEOID ? USECS_PER_DAY : 1;
	uint64		limit = (SAFE_DAYS - 30) * USECS_PER_DAY / unit;
	int64	   *times = vec_spare(node->args[index]);
	VecCalendar *calendar;

	vec_foreach(row, rows)
	{
		if (unlikely(pg_abs_s64(vector->values[row]) > limit))
			return NULL;
		times[row] = vector->values[row] * unit - ORIGIN;
	}
	if (type != TIMESTAMPTZOID)
		return times;

	calendar = get_calendar(node);
	vec_foreach(row, rows)
	{
		struct VecPeriod *period = &calendar->periods[(times[row] >> PERIOD_SHIFT) % CACHED_PERIODS];

		if (unlikely(times[row] < period->from || times[row] >= period->until) && !find_offset(calendar, times[row], period))
			return NULL;
		times[row] += period->offset;
	}
	return times;
}

/* A function of the local day.  The operation says which argument has that. */
static bool
compute_by_day(VecExpr *node, const VecValues **args, VecRows rows)
{
	const int64 *times = local_times(node, node->operation, args[node->operation], rows);
	VecCalendar *calendar = get_calendar(node);
	int64	   *out = node->run->space.values;

	if (times == NULL)
		return false;
	vec_foreach(row, rows)
	{
		int32		day = (int32) ((uint64) times[row] / USECS_PER_DAY);
		uint32		at = (uint32) day % CACHED_DAYS;

		if (unlikely(calendar->days[at] != day))
		{
			Datum		result;
			int			scale = 0;

			calendar->days[at] = 0;
			if (!vec_call(node, args, row, &result))
				return false;
			calendar->results[at] = (int64) result;
			if (node->type == NUMERICOID && (!vec_parse_numeric(result, &calendar->results[at], &scale) || scale != 0))
				return false;
			calendar->days[at] = day;
		}
		out[row] = calendar->results[at];
	}
	return true;
}

/* date_trunc to less than a day, which keeps the offset.  The operation is a DTK_* unit, as below. */
static bool
truncate_time(VecExpr *node, const VecValues **args, VecRows rows)
{
	const int64 *times = local_times(node, 1, args[1], rows);
	int			unit = node->operation;

	if (times == NULL)
		return false;
	vec_foreach(row, rows)
	{
		uint64		time = times[row];

		node->run->space.values[row] = args[1]->values[row] -
			(int64) (unit == DTK_HOUR ? time % USECS_PER_HOUR : unit == DTK_MINUTE ? time % USECS_PER_MINUTE : time % USECS_PER_SEC);
	}
	return true;
}

static bool
extract_from_time(VecExpr *node, const VecValues **args, VecRows rows)
{
	const int64 *times = local_times(node, 1, args[1], rows);
	VecRun	   *run = node->run;
	int			unit = node->operation;
	bool		fraction = unit == DTK_SECOND || unit == DTK_EPOCH;

	if (times == NULL)
		return false;
	vec_foreach(row, rows)
	{
		uint64		time = times[row];
		int64		value = unit == DTK_EPOCH ? args[1]->values[row] - UNIX_EPOCH :
			(int64) (unit == DTK_HOUR ? time / USECS_PER_HOUR % HOURS_PER_DAY : unit == DTK_MINUTE ? time / USECS_PER_MINUTE % MINS_PER_HOUR : time % USECS_PER_MINUTE);

		if (node->type != NUMERICOID)
			value = (int64) Float8GetDatum((double) value / (fraction ? USECS_PER_SEC : 1));
		run->space.values[row] = value;
	}
	if (node->type == NUMERICOID && fraction)
		run->result.scale = run->result.display = 6;
	return true;
}

/* Adding or subtracting a constant interval of a fixed length.  The operation is the sign. */
static bool
shift_time(VecExpr *node, const VecValues **args, VecRows rows)
{
	const Interval *interval = DatumGetIntervalP((Datum) args[1]->values[0]);
	int64		shift = node->operation * (interval->day * USECS_PER_DAY + interval->time);

	vec_foreach(row, rows)
	{
		if (unlikely(pg_abs_s64(args[0]->values[row]) > SAFE_DAYS * USECS_PER_DAY))
			return false;
		node->run->space.values[row] = args[0]->values[row] + shift;
	}
	return true;
}

/* The DTK_* unit that a constant names, or -1. */
static int
unit_of(const VecExpr *arg)
{
	const Const *constant = (const Const *) arg->source;
	char	   *name;
	int			unit;

	if (!IsA(constant, Const) || constant->constisnull)
		return -1;
	name = TextDatumGetCString(constant->constvalue);
	name = downcase_truncate_identifier(name, (int) strlen(name), false);
	if (DecodeUnits(0, name, &unit) == UNITS)
		return unit;
	switch (DecodeSpecial(0, name, &unit))
	{
		case UNITS:
			return unit == DTK_DOW || unit == DTK_ISODOW || unit == DTK_DOY ? unit : -1;
		case RESERV:
			return unit == DTK_EPOCH ? unit : -1;
		default:
			return -1;
	}
}

static void
choose_for_unit(VecExpr *node, bool truncating)
{
	int			unit = unit_of(node->args[0]);
	bool		of_date = node->args[1]->type == DATEOID;
	bool		by_day = unit == DTK_DAY || unit == DTK_WEEK || unit == DTK_MONTH || unit == DTK_QUARTER ||
		unit == DTK_YEAR || unit == DTK_DECADE || unit == DTK_CENTURY || unit == DTK_MILLENNIUM;

	if (!truncating)
		by_day |= unit == DTK_DOW || unit == DTK_ISODOW || unit == DTK_DOY || (unit == DTK_EPOCH && of_date);
	node->operation = by_day ? 1 : unit;
	if (by_day)
		node->compute = compute_by_day;
	else if (of_date)
		return;
	else if (truncating && (unit == DTK_HOUR || unit == DTK_MINUTE || unit == DTK_SECOND))
		node->compute = truncate_time;
	else if (!truncating && (unit == DTK_HOUR || unit == DTK_MINUTE || unit == DTK_EPOCH || (unit == DTK_SECOND && node->type == NUMERICOID)))
		node->compute = extract_from_time;
}

static void
choose_for_interval(VecExpr *node, int sign)
{
	const Const *constant = (const Const *) node->args[1]->source;
	const Interval *interval;

	if (!IsA(constant, Const) || constant->constisnull)
		return;
	interval = DatumGetIntervalP(constant->constvalue);
	if (pg_abs_s32(interval->month) > SAFE_MONTHS || pg_abs_s32(interval->day) > SAFE_DAYS / 10 || pg_abs_s64(interval->time) > SAFE_DAYS / 10 * USECS_PER_DAY)
		return;
	node->operation = node->args[0]->type == DATEOID ? 0 : sign;
	if (node->args[0]->type == DATEOID)
		node->compute = compute_by_day;
	else if (interval->month == 0 && (interval->day == 0 || node->type == TIMESTAMPOID))
		node->compute = shift_time;
}

/* See vec_expr.h. */
void
vec_choose_calendar(VecExpr *node, Oid function)
{
	switch (function)
	{
		case F_DATE_TIMESTAMP:
		case F_DATE_TIMESTAMPTZ:
		case F_TIMESTAMP_DATE:
		case F_TIMESTAMPTZ_DATE:
			node->compute = compute_by_day;
			node->operation = 0;
			break;
		case F_DATE_TRUNC_TEXT_TIMESTAMP:
		case F_DATE_TRUNC_TEXT_TIMESTAMPTZ:
			choose_for_unit(node, true);
			break;
		case F_EXTRACT_TEXT_DATE:
		case F_EXTRACT_TEXT_TIMESTAMP:
		case F_EXTRACT_TEXT_TIMESTAMPTZ:
		case F_DATE_PART_TEXT_TIMESTAMP:
		case F_DATE_PART_TEXT_TIMESTAMPTZ:
			choose_for_unit(node, false);
			break;
		case F_DATE_PL_INTERVAL:
		case F_TIMESTAMP_PL_INTERVAL:
		case F_TIMESTAMPTZ_PL_INTERVAL:
			choose_for_interval(node, 1);
			break;
		case F_DATE_MI_INTERVAL:
		case F_TIMESTAMP_MI_INTERVAL:
		case F_TIMESTAMPTZ_MI_INTERVAL:
			choose_for_interval(node, -1);
			break;
		default:
			break;
	}
}
