# frozen_string_literal: true

require 'pg'

INSERT = 'INSERT INTO events (item) VALUES ($1)'

conn = PG.connect(ARGV[0])
notices = []
conn.set_notice_processor { |message| notices << message }

conn.transaction do
  conn.exec_params(INSERT, ['insert'])
  conn.exec("SELECT pause('insert')")
end
conn.transaction do
  conn.prepare('add', "#{INSERT} RETURNING id")
  returned = conn.exec_prepared('add', ['returning']).getvalue(0, 0)
  conn.exec_params("SELECT expect_returned($1), pause('returning')", [returned])
end
conn.transaction do
  conn.enter_pipeline_mode
  3.times { conn.send_query_params(INSERT, ['batch']) }
  conn.pipeline_sync
  nil until conn.get_result&.check&.result_status == PG::PGRES_PIPELINE_SYNC
  conn.exit_pipeline_mode
  conn.exec("SELECT pause('batch')")
end
conn.transaction do
  conn.copy_data('COPY events (item) FROM STDIN') { conn.put_copy_data("copy\n" * 3) }
  conn.exec("SELECT pause('copy')")
end

conn.exec('BEGIN')
conn.exec_params(INSERT, ['rolled back'])
conn.exec('ROLLBACK')
conn.transaction do
  conn.exec('SAVEPOINT attempt')
  conn.exec_params(INSERT, ['undone'])
  conn.exec('ROLLBACK TO attempt')
  conn.exec_params(INSERT, ['kept'])
end

conn.send_query('SELECT nap()')
PG.connect(ARGV[0]).exec('SELECT await_nap()')
conn.cancel
begin
  conn.get_last_result
  abort 'the query was not cancelled'
rescue PG::QueryCanceled
  conn.exec("SET gapless.wait = 'all'")
end

conn.transaction { conn.exec_params(INSERT, ['waited']) }
conn.exec('SELECT expect_applied(1)')
conn.exec_params(INSERT, ['waited'])
conn.exec('SELECT expect_applied(2)')
abort notices.join unless notices.empty?
